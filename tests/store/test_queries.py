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

    assert [job.id for job in cluster.reader.listing(None, 1)] == [1, 4]
    assert [job.id for job in cluster.reader.listing("failed", 1)] == [2]
