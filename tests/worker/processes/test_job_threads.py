import threading

from headway.worker.processes.job_threads import JobThreads


def test_jobs_that_follow_each_other_share_a_few_threads():
    threads = JobThreads()

    used = {threads.call(job, threading.current_thread) for job in range(200)}

    # A thread that has just answered may not yet count as idle, so there can be more than one.
    assert len(used) < 20


def test_a_thread_with_work_left_passes_to_no_other_job():
    threads = JobThreads()
    mount_answers = threading.Event()
    done = []
    threads.submit(1, mount_answers.wait)
    threads.submit(1, lambda: done.append(1))

    threads.call(2, lambda: done.append(2))
    mount_answers.set()

    assert threads.call(1, done.copy) == [2, 1]
