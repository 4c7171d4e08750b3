"""`server restart` and `worker restart`."""

import psutil

from tests.end_to_end.driver import UNTIL_RELEASED, until

TALKS = f"echo $$ >> pids; echo before; {UNTIL_RELEASED}; echo after"


def test_a_server_restarts_in_place_under_its_tasks_and_its_waiting_clients(fresh):
    server = fresh.spawn("server", "start", "--foreground", "--cpus", 3, "--name", "box")
    until(lambda: fresh("server", "status", code=None).returncode == 0)
    run = fresh.spawn("run", "--no-rerun", "--shell", "--", TALKS)
    fresh.pids(1)
    wait, logs = fresh.spawn("wait", 1), fresh.spawn("logs", "--follow", 1)
    assert run.stdout.readline() == logs.stdout.readline() == "before\n"
    before = fresh.json("server", "status")
    (fresh.home / "config.toml").write_text('[policies]\nqueue = "fcfs"\n')

    after = fresh.json("server", "restart")
    fresh.release()

    assert (after["pid"], after["policies"]["queue"]) == (server.pid, "fcfs")
    assert after["started"] > before["started"]
    assert [(each["name"], each["cpus"]) for each in after["workers"]] == [("box", 3)]
    assert after["workers"][0]["pid"] != before["workers"][0]["pid"]
    assert after["workers"][0]["version"] == after["version"]
    assert (run.stdout.read(), logs.stdout.read()) == ("after\n", "after\n")
    assert (run.wait(), wait.wait(), logs.wait(), len(fresh.pids(1))) == (0, 0, 0, 1)
    fresh("server", "stop")
    assert server.wait(60) == 0


def test_a_server_that_would_not_come_back_refuses_and_serves_on(fresh, tmp_path):
    fresh.env["PYTHONPATH"] = str(tmp_path)
    started = fresh.json("server", "restart")["started"]

    (fresh.home / "config.toml").write_text('[policies]\nqueue = "nonsense"\n')
    assert "no queue policy 'nonsense'" in fresh("server", "restart", code=3).stderr
    (fresh.home / "config.toml").unlink()
    (tmp_path / "uvicorn.py").write_text("raise ImportError('half installed')")
    assert "half installed" in fresh("server", "restart", code=3).stderr

    assert fresh.json("server", "status")["started"] == started
    assert fresh("run", "echo", "fine").stdout == "fine\n"


def test_a_cluster_outlasts_a_restart_that_is_asked_from_another_machine(lab):
    lab.open().join("a")
    user = lab.user("alice")
    run = lab.spawn("run", "--no-rerun", "--shell", "--", TALKS)
    assert run.stdout.readline() == "before\n"
    wait = user.spawn("wait", 1)
    before = lab.json("server", "status")
    token = lab.json("user", "token")["token"]
    elsewhere = {"HEADWAY_URL": before["cluster"]["url"], "HEADWAY_TOKEN": token}

    assert "administrator" in user("server", "restart", code=None).stderr
    assert "administrator" in user("worker", "restart", "a", code=None).stderr
    lab("server", "restart", env=elsewhere)
    lab.release()

    assert (run.stdout.read(), run.wait(), wait.wait()) == ("after\n", 0, 0)
    assert (lab.history(1), lab.workers["a"]["pid"]) == ([("a", None)], before["workers"][0]["pid"])
    children = psutil.Process(before["pid"]).children()
    assert [child.pid for child in children] == [lab.cluster["pid"]]
