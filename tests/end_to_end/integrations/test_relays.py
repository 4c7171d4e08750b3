"""Short separate jobs that wait on a real worker, over each engine."""

import pytest

from headway import Client, NewJob

JOBS = 200


@pytest.mark.contract
def test_many_short_jobs_each_run_once_with_their_own_output(headway):
    folder = headway.folder
    with Client(headway.home) as client:
        gate = client.submit(["true"], cwd=folder, held=True)
        jobs = client.submit_many(
            NewJob(["sh", "-c", f"echo {number} | tee -a ran"], cwd=folder, after=gate)
            for number in range(JOBS)
        )
        gate.resume()

        assert {job.wait().state for job in jobs} == {"succeeded"}

    assert sorted(map(int, (folder / "ran").read_text().split())) == [*range(JOBS)]
    assert headway("logs", jobs[-1].id).stdout.split() == [str(JOBS - 1)]
