"""Starting and stopping, and the state folder."""

import json
import os
import shutil
import signal
import stat

import psutil

from tests.end_to_end.driver import UNTIL_RELEASED, Headway, alive, kill, until


def test_twenty_first_commands_start_one_server(fresh):
    submits = [fresh.spawn("submit", "true") for _ in range(20)]

    assert sorted(int(submit.communicate()[0]) for submit in submits) == list(range(1, 21))

    fresh("wait", *range(1, 21))
    assert (fresh.home / "server.log").read_text().count("Serving") == 1


def test_state_is_private_and_no_port_is_open(fresh):
    fresh.home.mkdir(0o755)
    fresh("run", "seq", "10000", umask=0)

    modes = {stat.S_IMODE(path.stat().st_mode) for path in (fresh.home, *fresh.home.rglob("*"))}
    assert modes == {0o600, 0o700}
    for pid in (fresh.server_pid, fresh.worker_pid):
        assert psutil.Process(pid).net_connections("inet") == []


def test_a_very_long_path_works(tmp_path):
    headway = Headway(tmp_path / ("long ü" * 30) / ("path" * 40), tmp_path)
    try:
        assert headway("run", "echo", "fine").stdout == "fine\n"
    finally:
        headway.close()


def test_a_folder_that_another_host_serves_says_which(fresh):
    fresh("run", "true")
    fresh("server", "stop")
    owner = fresh.home / "server.json"
    owner.write_text(json.dumps({"host": "login2", "pid": 4242}))

    for command in (["jobs"], ["server", "start", "--foreground"], ["server", "status"]):
        assert "served by the host login2" in fresh(*command, code=4).stderr

    os.utime(owner, (0, 0))
    assert len(fresh.json("jobs")) == 1


def test_options_are_remembered_for_automatic_restarts(fresh):
    fresh("server", "start", "--cpus", 7, env={"CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b"})
    assert "server stop" in fresh("server", "start", "--cpus", 8, code=3).stderr
    fresh("server", "stop")

    result = fresh("run", "--cpus", 7, "--gpus", 2, "printenv", "CUDA_VISIBLE_DEVICES")

    assert result.stdout == "MIG-a,MIG-b\n"


def test_without_a_worker_a_job_is_accepted_with_a_warning(fresh):
    fresh("server", "start", "--no-worker")

    assert "no worker" in fresh("submit", "--cpus", 3, "true").stderr

    fresh("server", "stop")
    fresh("server", "start", "--cpus", 3)
    fresh("wait", "last")


def test_stop_refuses_while_tasks_run_and_by_force_keeps_them_for_later(fresh):
    job = fresh.shell(f"echo $$ >> pids; {UNTIL_RELEASED}")
    pids = [*fresh.pids(1), fresh.server_pid, fresh.worker_pid]
    assert "--force" in fresh("server", "stop", code=3).stderr

    fresh("server", "stop", "--force")

    assert not any(map(alive, pids))
    assert "No server" in fresh("server", "stop").stderr
    fresh.release()
    fresh("wait", job)
    assert fresh.tasks(job)[0]["attempts"] == 2


def test_stop_ends_a_worker_whose_server_has_died(fresh):
    fresh("jobs")
    worker = fresh.worker_pid
    kill(fresh.server_pid)

    fresh("server", "stop")

    assert not alive(worker)


def test_a_foreground_server_takes_its_idle_worker_along(fresh):
    server = fresh.spawn("server", "start", "--foreground")
    assert "Serving" in server.stderr.readline()
    worker = fresh.worker_pid

    server.send_signal(signal.SIGTERM)

    assert (server.wait(), alive(worker)) == (0, False)


def test_deleting_the_state_folder_ends_everything(fresh):
    fresh.shell("echo $$ >> pids; exec sleep 600")
    pids = [*fresh.pids(1), fresh.server_pid, fresh.worker_pid]

    shutil.rmtree(fresh.home)

    assert until(lambda: not any(map(alive, pids)))


def test_a_worker_does_not_take_a_new_state_folder_for_its_own(fresh):
    fresh.shell("echo $$ >> pids; exec sleep 600")
    pids = [*fresh.pids(1), fresh.worker_pid]
    server = fresh.server_pid
    (lock,) = fresh.home.glob("worker.*.lock")

    lock.with_suffix(".new").touch()
    lock.with_suffix(".new").replace(lock)
    kill(server)

    assert until(lambda: not any(map(alive, pids)))


def test_other_gpus_are_refused_while_the_server_runs(fresh):
    fresh("server", "start")

    fresh("server", "start", env={"CUDA_VISIBLE_DEVICES": "2,3"}, code=3)
