def test_a_wait_for_resources_names_them_and_their_holders(cluster):
    cluster.add_worker(cpus=4, gpus=1, name="gpu1")
    cluster.submit(gpus=1, time=600)

    reason, start = cluster.submit(gpus=1).why()

    assert reason == "It needs 1 GPU, and gpu1 has 0 GPUs free; the rest is held by job 1."
    assert start == 600


def test_the_expected_start_counts_the_jobs_ahead(cluster):
    cluster.add_worker()
    cluster.submit(time=100)
    cluster.submit(time=50, tasks=2)

    reason, start = cluster.submit().why()

    assert "Ahead of it in the queue: job 2." in reason
    assert start == 200


def test_no_start_is_expected_behind_a_task_without_a_limit(cluster):
    cluster.add_worker()
    cluster.submit()

    assert cluster.submit().why().expected_start is None


def test_room_that_is_kept_for_the_head_is_explained(cluster):
    cluster.add_worker(cpus=2)
    cluster.submit()
    cluster.submit(cpus=2)

    assert "kept for job 2" in cluster.submit().why().reason


def test_every_other_kind_of_wait_has_its_reason(cluster):
    first = cluster.submit(tasks=2, max_parallel=1)
    assert "no worker" in first.why().reason
    large = cluster.submit(cpus=9)
    worker = cluster.add_worker(cpus=4)

    assert "most that any worker offers is 4 CPUs" in large.why().reason
    assert "1 running and 1 waiting. It is at its --max-parallel" in first.why().reason
    assert "job 1 to succeed" in cluster.submit(after=[first]).why().reason
    assert "job 1 to end" in cluster.submit(after_any=[first]).why().reason
    assert "task 2 of job 1" in cluster.submit(tasks=2, after_each=[first]).why(2).reason
    worker.disconnect()
    assert "out of contact" in cluster.submit().why().reason
    assert "out of contact" in first.why(1).reason
    first.pause()
    assert "headway resume 1" in first.why().reason
