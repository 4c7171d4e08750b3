"""Workers that join, the roster, and where jobs go."""

import os
import signal
import socket
import stat
import threading
from contextlib import ExitStack, suppress
from datetime import datetime

import psutil
import pytest

import headway as api
from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, kill_machine, until
from tests.end_to_end.lab import with_mounts

HOLD = f"echo $$ >> pids; {UNTIL_RELEASED}"
WHERE = ("printenv", "HEADWAY_WORKER")


def test_a_machine_joins_beside_the_local_worker_with_one_command(lab):
    lab.open("--cpus", 1, "--name", "home")
    lab.join("far", options=["--gpus", 2, "--label", "gpu=a100", "--rack", "r2", "--priority", 1])
    assert stat.S_IMODE(lab.ticket.stat().st_mode) == 0o600

    assert lab("run", *WHERE).stdout == "far\n"
    assert lab("run", "--prefer", "home", *WHERE).stdout == "home\n"
    job = lab.shell(HOLD, "--on", "gpu=a100", "--gpus", 1)
    far = lab.workers["far"]

    assert (far["state"], far["cpus"], far["rack"], far["running"]) == ("ready", 1, "r2", 1)
    assert [(x["id"], x["state"], x["holder"], x["free"]) for x in far["gpus"]] == [
        ("0", "busy", f"job {job}", 0),
        ("1", "free", None, 1),
    ]
    assert far["pid"] in [parent.pid for parent in psutil.Process(*lab.pids(1)).parents()]
    listing = lab("worker", "list").stdout
    assert "gpu=a100, rack r2" in listing
    assert f"job {job} (" in listing
    assert "the labels and racks gpu=a100 and r2" in lab("submit", "--on", "x", "ls", code=3).stderr


def test_a_watcher_sees_joins_and_exits_through_a_restart_of_the_server(lab):
    lab.open()
    first, seen = lab.join("a"), []

    def watch():
        for change in api.Client(lab.home).workers.watch(timeout=100):
            seen.append((change.kind, change.worker.name))
            if len(seen) == 3:
                return

    (watcher := threading.Thread(target=watch)).start()
    until(lambda: seen)
    kill(lab.server_pid)
    lab.join("b")
    until(lambda: len(seen) == 2 and lab.workers["a"]["state"] == "ready")
    first.terminate()
    watcher.join()

    assert (seen, first.wait()) == ([("joined", "a"), ("joined", "b"), ("left", "a")], 0)


def test_a_lost_worker_is_listed_with_its_drain_until_it_returns_or_is_removed(lab):
    lab.open().join("a")
    lab.join("b")
    changes = api.Client(lab.home).workers.watch(timeout=60)
    assert [next(changes).kind, next(changes).kind] == ["joined", "joined"]
    lab("worker", "drain", "a")
    assert "a is not lost" in lab("worker", "remove", "a", code=3).stderr

    for worker in lab.workers.values():
        kill_machine(worker["pid"])
    assert [next(changes).kind, next(changes).kind] == ["left", "left"]

    _, a, b = lab("worker", "list").stdout.splitlines()
    assert (a.split()[:2], b.split()[:2]) == (["a", "lost"], ["b", "lost"])
    assert ("drained" in a, "drained" in b) == (True, False)
    assert "0 of 1 worker" in lab("worker", "wait", "--timeout", "0.1s", code=124).stderr

    lab("worker", "remove", "b")
    lab.start_worker("--name", "a")
    change = next(changes)
    assert (change.kind, change.worker.state, list(lab.workers)) == ("joined", "draining", ["a"])


def test_wait_is_for_a_quorum_of_the_target(lab):
    lab.open("--cpus", 1)
    roster = lab.json("worker", "target", 3)
    assert [roster[key] for key in ("epoch", "version", "target", "quorum")] == [1, 0, 3, 2]
    assert "1 of 2 workers" in lab("worker", "wait", "--timeout", "0.1s", code=124).stderr

    waiting = lab.spawn("worker", "wait")
    lab.start_worker("--cpus", 1)

    assert waiting.wait() == 0
    host = os.uname().nodename.partition(".")[0]
    assert (list(lab.workers), lab.json("worker", "list")["version"]) == ([host, f"{host}-2"], 1)


def test_a_name_that_is_in_use_is_refused(lab, tmp_path):
    lab.open().join("a")
    start = ("worker", "start", "--join", lab.ticket, "--name", "a")

    assert "running here already" in lab(*start, code=3).stderr
    assert "is taken by process" in lab(*start, "--workdir", tmp_path / "w", code=3).stderr
    assert lab("run", *WHERE).stdout == "a\n"


def test_draining_resuming_and_stopping(lab):
    lab.open("--cpus", 1, "--name", "home")
    worker = lab.join("a")
    first = lab.shell(HOLD, "--on", "a")
    lab.pids(1)

    assert "has 1 task left" in lab("worker", "drain", "a").stderr
    lab.release()
    lab("wait", first)
    held_up = lab.submit("--on", "a", "true")
    assert lab.json("why", held_up)["reason"] == "No worker can take it: a is draining."
    script = "[ $HEADWAY_WORKER = home ] || { echo $$ >> pids; sleep 600; }"
    second = lab.shell(script, "--prefer", "a", "--after", held_up)
    lab("worker", "resume", "a")
    lab.pids(2)
    lab("worker", "stop", "a")

    assert (worker.wait(), list(lab.workers)) == (0, ["home"])
    lab("wait", second)
    assert lab.history(second) == [("a", "lost"), ("home", None)]

    lab("worker", "stop", "home")
    waiting = lab.submit("true")
    assert lab.workers == {}
    lab("worker", "resume", "home")
    lab("wait", waiting)


def test_cluster_stop_waits_for_tasks_and_then_closes_its_ports(lab):
    lab.open("--cpus", 1, "--name", "home")
    busy, idle = lab.join("busy", "idle")
    job = lab.shell(HOLD, "--on", "busy")
    lab.pids(1)

    assert "Waiting for busy" in lab("cluster", "stop", "--timeout", "3s", code=124).stderr
    assert (idle.wait(), busy.poll(), lab.json("worker", "list")["epoch"]) == (0, None, 1)
    kill(lab.server_pid)
    lab("jobs")
    scheduler = until(lambda: lab.cluster["pid"])
    lab.release()
    until(lambda: lab.cluster["state"] == "stopped")

    assert (busy.wait(), lab.history(job)) == (0, [("busy", None)])
    until(lambda: not alive(scheduler))
    assert psutil.Process(lab.server_pid).net_connections("inet") == []
    assert lab("run", *WHERE).stdout == "home\n"

    lab("cluster", "start", "--host", "127.0.0.1")
    again = lab.join("busy")
    lab.shell("echo $$ >> pids; exec sleep 600", "--on", "busy")
    pid = lab.pids(2)[1]
    lab("cluster", "stop", "--force")
    assert (again.wait(), alive(pid)) == (0, False)


def test_the_usual_ports_are_left_to_a_server_that_has_opened_only_its_api_so_far(lab):
    with ExitStack() as other_server:
        with suppress(OSError):  # A real one is there.
            other_server.enter_context(socket.create_server(("127.0.0.1", 8787)))

        cluster = lab.json("cluster", "start", "--host", "127.0.0.1")

    assert cluster["state"] == "running"
    assert not cluster["address"].endswith(":8786")


def test_workers_wait_out_a_stop_of_the_server(lab):
    worker = lab.open().join("a", before=["nohup"])
    worker.send_signal(signal.SIGHUP)
    job = lab.shell(HOLD)
    pids = [*lab.pids(1), lab.server_pid, lab.cluster["pid"]]
    lab("server", "stop", code=3)

    lab("server", "stop", "--force")
    assert not any(map(alive, pids))
    lab.release()
    lab("wait", job)

    assert (lab.history(job), worker.poll()) == ([("a", "lost"), ("a", None)], None)


def test_a_worker_that_restarts_gets_its_booking_back(lab):
    lab.open().join("a", options=["--gpus", 2])
    booked = lab.json("book", "--gpus", 1, "--from", "+1h", "--for", "1h")

    kill_machine(lab.workers["a"]["pid"])
    until(lambda: lab.json("show", "b1")["promise"] == "at_risk")
    until(lambda: lab.workers["a"]["state"] == "lost")
    lab.join("a", options=["--gpus", 2])

    assert lab.json("show", "b1") == booked


def test_a_lifetime_is_an_edge_and_an_idle_worker_leaves(lab):
    lab.open()
    short = lab.join("short", options=["--lifetime", "12s"])
    edge = datetime.fromisoformat(lab.workers["short"]["until"])
    cut = lab.shell("[ $HEADWAY_ATTEMPT = 2 ] || exec sleep 600", "--grace", "0.5s")
    too_long = lab.submit("--time", "1m", "true")
    assert "--lifetime that ends too soon" in lab.json("why", too_long)["reason"]
    assert "lifetime of short" in lab("book", "--from", "now", "--for", "1m", code=3).stderr

    assert short.wait() == 0
    idler = lab.join("idler", options=["--idle-timeout", "1s"])

    assert (idler.wait(), "idle for 1s" in lab.said(idler)) == (0, True)
    assert [lab.state(job) for job in (cut, too_long)] == ["succeeded"] * 2
    assert datetime.fromisoformat(lab.json("show", f"{cut}.1")["history"][0]["ended"]) < edge


@pytest.mark.parametrize("kernel", ["same", "another"])
def test_the_same_path_is_no_proof_of_a_shared_folder(lab, tmp_path, kernel):
    (boot := tmp_path / "boot_id").write_text("another\n")
    script = 'mount --bind "$1" /proc/sys/kernel/random/boot_id' if kernel == "another" else ":"
    lab.open()
    lab.join("apart", before=with_mounts(f'{script} && mount -t tmpfs own "$2"', boot, lab.folder))

    result = lab("submit", "--shell", "echo $HEADWAY_WORKER > ran")
    assert f"apart does not share {lab.folder}" in result.stderr
    assert "--sandbox" in lab.json("why", "last")["reason"]
    lab.join("sharing", before=with_mounts(script, boot))
    lab("wait", "last")

    assert lab.lines("ran") == ["sharing"]
    assert lab.json("book", "--from", "+1h", "--for", "1h")["workers"][0]["name"] == "sharing"
    assert "cannot run on apart" in lab("book", "--from", "+1h", "--for", "1h").stderr
    assert "apart does not share" in lab("submit", "--in", "b2", "true").stderr
    lab("run", "--on", "apart", "--cwd", lab.home, "--stdout", lab.folder / "ran", "echo", "far")
    assert lab.lines("ran") == ["far"]
    until(lambda: os.listdir(lab.folder) == ["ran"])


def test_a_booking_moves_among_the_workers_that_share_its_folder_or_warns(lab):
    lab.open().join("bare", options=["--no-shared-fs"])
    lab.join("first")
    booking = lab.json("book", "--from", "+1h", "--for", "1h")["id"]
    lab.join("later")
    lab.shell(UNTIL_RELEASED, "--on", "first", "--preempt", "restart")
    until(lambda: lab.json("show", booking)["workers"][0]["name"] == "later")

    assert "cannot run on" not in lab("rebook", booking, "--from", "+2h").stderr
    told = lab("rebook", booking, "--on", "bare").stderr

    assert f"Jobs from {lab.folder} cannot run on bare." in told


def test_a_booking_that_is_moved_to_other_gpus_warns_of_that(lab):
    lab.open()
    for name, model, memory in [("new", "A100", "40G"), ("old", "V100", "16G")]:
        lab.join(name, options=["--gpus", 2, "--gpu-model", model, "--gpu-memory", memory])
    booking = lab.json("book", "--on", "new", "--gpu-ids", 0, "--from", "+1h", "--for", "1h")["id"]

    assert "Warning" not in lab("rebook", booking, "--gpu-ids", 1).stderr
    told = lab("rebook", booking, "--on", "old").stderr

    assert "Its GPUs are now V100 with 16G, and were A100 with 40G." in told


def test_a_sandbox_job_runs_anywhere_and_leaves_only_its_logs(lab, tmp_path):
    lab.open().join("bare", options=["--no-shared-fs", "--workdir", tmp_path / "scratch"])
    (lab.folder / "mine").touch()
    script = "ls; mkdir -p a/b; chmod 500 a; echo $PWD; seq 2000 >&2"

    result = lab("run", "--sandbox", "--shell", script)
    assert result.stdout.startswith(str(tmp_path / "scratch"))
    until(lambda: not os.path.exists(result.stdout.strip()))

    files = ("--stdout", "out/{index}.txt", "--stderr", "out/{index}.txt", "--array", "0-1")
    lab("run", "--sandbox", *files, "--shell", "seq {index}; seq {index} >&2", umask=0o027)
    assert (lab.lines("out/0.txt"), lab.lines("out/1.txt")) == ([], ["1", "1"])
    assert stat.S_IMODE((lab.folder / "out" / "0.txt").stat().st_mode) == 0o640
    assert sorted(os.listdir(lab.folder)) == ["mine", "out"]
    assert "Cannot write" in lab("run", "--sandbox", "--stdout", "mine/x", "true", code=125).stderr
    assert "in a sandbox" in lab("run", "--sandbox", "./mine", code=125).stderr


def test_nodes_start_together_fail_together_and_keep_their_logs_apart(lab):
    lab.open("--cpus", 1, "--name", "a").join("b")
    meet = "touch $HEADWAY_NODE_RANK; until [ -e 0 -a -e 1 ]; do sleep 0.01; done"

    result = lab("run", "--nodes", 2, "--shell", f"{meet}; yes $HEADWAY_NODE_RANK | head -9999")
    assert result.stdout == "0\n" * 9999 + "1\n" * 9999
    assert lab("logs", "last", "--node", 1).stdout == "1\n" * 9999
    assert "no node 2" in lab("logs", "last", "--node", 2, code=2).stderr

    lab("run", "--nodes", 2, "--stdout", "out", "printenv", "HEADWAY_NODE_RANK")
    assert (lab.lines("out"), lab.lines("out.rank1")) == (["0"], ["1"])

    fail = "until [ -s pids ]; do sleep 0.01; done; echo broken >&2; exit 7"
    script = f"if [ $HEADWAY_WORKER = b ]; then {fail}; else echo $$ > pids; exec sleep 600; fi"
    told = lab("submit", "--wait", "--nodes", 2, "--shell", script, code=1).stderr
    assert ("Exit code 7. It failed first on b." in told, "] broken" in told) == (True, True)
    assert not alive(*lab.pids(1))


def test_a_worker_that_fails_every_task_is_set_aside(lab):
    lab.open().join("good", "bad")

    script = "[ $HEADWAY_WORKER = good ] && sleep 0.05"
    lab("submit", "--wait", "--array", "1-60", "--retries", 1, "--shell", script)

    assert lab.workers["bad"]["state"] == "set_aside"
    assert "bad is set aside" in lab("show", "last").stdout


def test_a_task_that_keeps_killing_its_deputy_is_failed(fresh):
    fresh("server", "start", "--cpus", 1)
    script = "[ {index} != 20 ] || { echo $PPID >> pids; kill -9 $PPID; }"

    told = fresh("submit", "--wait", "--array", "1-60", "--shell", script, code=1).stderr

    assert ("59 succeeded, 1 failed" in told, "may be what kills" in told) == (True, True)
    assert len(fresh.pids(3)) == 3


def test_times_follow_the_servers_clock(lab, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time\ntime.time = lambda: real() - 7200\n"
    )
    lab.open().join("late", env={"PYTHONPATH": str(tmp_path)})

    lab("run", "true")

    job = lab.json("show", "last")
    submitted, started = (datetime.fromisoformat(job[key]) for key in ("submitted", "started"))
    assert abs((started - submitted).total_seconds()) < 60
