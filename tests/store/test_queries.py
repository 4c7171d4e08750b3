from headway.store import listings


def test_a_large_job_comes_back_as_it_was(cluster):
    cluster.add_worker(cpus=2)
    job = cluster.submit(
        indexes="0-9000:2,20000", run=2, code=lambda index, _: index % 3, retries=1
    )
    job.cancel(8000)
    cluster.run_for(20)

    live, stored = cluster.queries.jobs[job.id], job.stored

    assert (stored.spec, stored.progress) == (live.spec, live.progress)
    assert (stored.tasks.stages, stored.tasks.attempts) == (live.tasks.stages, live.tasks.attempts)


def test_a_listing_keeps_every_unfinished_job_and_the_latest_finished(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit()
    for code in (1, 0, 0):
        cluster.submit(run=1, code=code)
    cluster.run_for(10)

    assert listed(cluster, 1) == [1, 4]
    assert listed(cluster, 1, state="failed") == [2]
    assert cluster.reader.last_ended("succeeded", 5) == [4, 3]


def test_pages_of_a_listing_miss_none_of_the_jobs_that_ended_together(cluster, monkeypatch):
    monkeypatch.setattr(listings, "PAGE_JOBS", 2)
    cluster.add_worker(cpus=8)
    for run in (5, 1, 1, 1, 1, 1, 1e9, 1e9, 1e9):
        cluster.submit(run=run)
    cluster.run_for(10)

    assert listed(cluster, None) == listed(cluster, 100) == [*range(1, 10)]
    assert listed(cluster, 4) == [1, 4, 5, 6, 7, 8, 9]
    assert listed(cluster, 2, ranges=[range(1, 5), range(8, 9)]) == [1, 4, 8]
    assert listed(cluster, 0, ranges=[range(5, 9)]) == [7, 8]
    recent = cluster.reader.listings.recent
    assert sorted(id for page in recent(0, None, None) for id in page) == [*range(1, 10)]
    assert sorted(id for page in recent(3, None, None) for id in page) == [1, 7, 8, 9]


def listed(cluster, finished, **choice):
    pages = cluster.reader.listings.pages(listings.JobChoice(**choice), finished)
    return sorted(job.id for page in pages for job in page)


def test_a_preloaded_job_is_not_given_again_once_it_has_changed(cluster):
    cluster.add_worker()
    job = cluster.submit(run=1, code=lambda _, attempt: 2 - attempt)
    cluster.run_for(5)
    cluster.reader.preload(job.id)

    job.retry()
    cluster.run_for(5)

    assert cluster.reader.job(job.id).succeeded
