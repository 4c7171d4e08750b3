"""Quick starts with real processes, as a server has them by default."""

import psutil
import pytest

from headway import Client
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, Headway, until

HOLD = "import time; held = bytearray(b'x') * ({} << 20); open('held', 'w'); time.sleep(600)"


@pytest.fixture(scope="module")
def _server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quick")
    server = Headway(folder / "home", folder)
    server.quick_start = True
    server("server", "start", "--cpus", 1, "--memory", "700M")
    yield server
    server.close()


@pytest.fixture
def one_cpu(_server, tmp_path):
    headway = Headway(_server.home, tmp_path)
    yield headway
    with Client(headway.home) as client:
        left = [job.id for job in client.jobs(finished=0)]
    if left:
        headway("cancel", *left)
        headway("wait", *left, code=None)


def long_job(headway, *options):
    job = headway.shell(f"echo $$ >> pids; {UNTIL_RELEASED}", *options)
    until(lambda: headway.lines("pids"))
    return job, psutil.Process(int(headway.lines("pids")[0]))


def test_a_crash_is_seen_at_once_behind_a_long_job(one_cpu):
    long, process = long_job(one_cpu)

    one_cpu("run", "--shell", "--", f"grep State /proc/{process.pid}/status > seen; exit 3", code=3)

    assert "stopped" in one_cpu.lines("seen")[0]
    one_cpu.release()
    one_cpu("wait", long)
    assert "Paused for the quick start of job" in one_cpu("show", long).stdout
    assert len(one_cpu.lines("pids")) == 1


def test_a_quick_start_is_explained_and_outlasts_a_restart(one_cpu):
    long, process = long_job(one_cpu)
    new = one_cpu.shell("while [ ! -e done ]; do sleep 0.05; done")
    until(lambda: one_cpu.state(new) == "running")

    one_cpu("server", "restart")

    until(lambda: f"paused for the quick start of job {new}" in one_cpu("why", long).stdout)
    assert "paused as its quick start ends" in one_cpu("why", new).stdout
    assert process.status() == psutil.STATUS_STOPPED
    (one_cpu.folder / "done").touch()
    one_cpu("wait", new)
    assert f"quick start of up to 5m, by pausing job {long}" in one_cpu("show", new).stdout
    until(lambda: process.status() != psutil.STATUS_STOPPED)


def test_a_job_that_declines_waits_while_a_later_one_starts(one_cpu):
    long_job(one_cpu)
    with Client(one_cpu.home) as client:
        declined = client.submit(["true"], no_quick_start=True).id

    one_cpu("run", "--", "true")

    assert one_cpu.state(declined) == "waiting"
    assert "--no-quick-start" in one_cpu("show", declined).stdout


@pytest.mark.parametrize("protection", ["option", "step"])
def test_a_younger_task_is_paused_in_place_of_one_that_may_not_be(fresh, protection):
    fresh.quick_start = True
    fresh("server", "start", "--cpus", 2)
    older, _ = long_job(fresh, *["--no-quick-start"] * (protection == "option"))
    if protection == "step":
        until(lambda: fresh.state(older) == "running")
        fresh("exec", older, "--", "true")
    younger = fresh.shell(UNTIL_RELEASED)

    fresh("run", "--", "true")

    assert "Paused" not in fresh("show", older).stdout
    assert "Paused" in fresh("show", younger).stdout


def test_the_newcomer_is_requeued_when_memory_runs_short(one_cpu):
    long = one_cpu.submit("--", PYTHON, "-c", HOLD.format(200))
    until((one_cpu.folder / "held").exists)
    new = one_cpu.shell(f'trap "" TERM; {PYTHON} -c "{HOLD.format(480)}"', "--grace", "10m")

    until(lambda: "ran short of memory" in one_cpu("show", new).stdout)

    until(lambda: (one_cpu.state(long), one_cpu.state(new)) == ("running", "waiting"))
    assert [task["attempts"] for task in one_cpu.tasks(long)] == [1]


@pytest.mark.parametrize(
    "command", ["python -m distributed.cli.dask_worker", "process_worker_pool.py --poll 10"]
)
def test_the_workers_of_dask_and_parsl_decline(one_cpu, command):
    job = one_cpu("slurm", "sbatch", "--parsable", "--hold", "--wrap", command).stdout.strip()

    assert "--no-quick-start" in one_cpu("show", job).stdout


def test_scontrol_releases_a_held_job_whose_task_is_paused_for_one(one_cpu):
    long, _ = long_job(one_cpu)
    new = one_cpu.shell(UNTIL_RELEASED)
    until(lambda: one_cpu.state(new) == "running")
    one_cpu("slurm", "scontrol", "hold", long)
    one_cpu("slurm", "scontrol", "suspend", new)
    until(lambda: one_cpu.state(long) == "running")
    newer = one_cpu.shell(UNTIL_RELEASED)
    until(lambda: one_cpu.state(newer) == "running")

    one_cpu("slurm", "scontrol", "release", f"{long},{new}")

    with Client(one_cpu.home) as client:
        paused = [job.id for job in client.queue() if job.paused]
    assert paused == [int(new)]
