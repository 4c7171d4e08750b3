"""A folder that hangs fails what is asked about it, and holds up nothing else."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from headway import Client, RefusedError
from tests.end_to_end.driver import UNTIL_RELEASED, alive, kill, until
from tests.end_to_end.hung_mount import Mounts, own_mounts
from tests.end_to_end.integrations.test_accounts import site  # noqa: F401

HUNG = "has not answered for"


@pytest.fixture
def mounts(lab):
    """The server is in the namespace. Its clients and the workers that join it are not."""
    with own_mounts() as mounts:
        lab("server", "start", "--name", "near", "--cpus", 2, before=mounts.enter())
        yield mounts


@pytest.fixture
def nfs(tmp_path):
    (tmp_path / "nfs").mkdir()
    return tmp_path / "nfs"


def join_far(lab, *options):
    lab("cluster", "start", "--host", "127.0.0.1", "--port", 0, "--api-port", 0)
    lab("cluster", "ticket", lab.ticket)
    return lab.join("far", options=["--cpus", 3, *options])


def refusal(function, *arguments):
    with pytest.raises(RefusedError) as raised:
        function(*arguments)
    return str(raised.value)


def test_requests_about_it_fail_and_others_go_on(lab, mounts, nfs):
    lab("run", "--stdout", "fine", "echo", "fine")
    files = ("--stdout", nfs / "{index}.out", "--stderr", nfs / "{index}.err")
    sweep = lab.submit("--array", "1-100", *files, "--retries", 1, "false")
    lab("wait", sweep, code=1)
    (lab.folder / "link").symlink_to(nfs)
    (lab.folder / "sites.toml").write_text(
        f'[sites.s]\nkind = "slurm"\ncredentials = [{{name = "c", x509_proxy = "{nfs}/proxy"}}]'
    )
    server = psutil.Process(lab.server_pid)
    mounts.hang(nfs)

    with Client(lab.home) as client, ThreadPoolExecutor(100) as pool:
        asked = [pool.submit(refusal, client.job(sweep).logs, index + 1) for index in range(100)]
        others = [
            lab.spawn("submit", "--cwd", nfs, "true"),
            lab.spawn("submit", "--input", "link/data", "true"),
            lab.spawn("submit", "--output", "link/model", "true"),
        ]
        assert lab("logs", 1).stdout == "fine\n"
        assert not any(each.done() for each in asked)
        assert all(f"{nfs} {HUNG}" in each.result() for each in asked)
    assert [(HUNG in x.communicate()[1], x.returncode) for x in others] == [(True, 3)] * 3
    assert server.num_threads() < 50

    lab("run", "--input", "fine", "--output", "copy", "cp", "fine", "copy")
    assert HUNG in lab.json("show", sweep)["failures"][0]["stderr_tail"]
    lab("cluster", "start", "--host", "127.0.0.1", "--port", 0, "--api-port", 0)
    lab("site", "apply", "sites.toml")
    assert HUNG in lab("site", "list", "--json").stdout
    assert "files are left" in lab("prune", "--older-than", "0s").stderr
    mounts.uncover(nfs)
    lab("run", "--cwd", nfs, "true")
    lab("server", "stop")
    assert not alive(server.pid)


def test_a_hung_stdout_or_output_folder_fails_only_its_own_task(lab, mounts, nfs, tmp_path):
    join_far(lab, "--no-shared-fs")
    waits = f"cd {lab.folder}; echo $$ >> pids; {UNTIL_RELEASED}; cd -"
    far = ("--on", "far", "--sandbox")
    floods = lab.shell(f"{waits}; seq 3000000", *far, "--stdout", nfs / "out")
    uploads = lab.shell(f"{waits}; echo made > model", *far, "--cwd", nfs, "--output", "model")
    lab.pids(2)
    mounts.hang(nfs)
    lab.release()

    lab("run", *far, "--stdout", tmp_path / "other", "seq", 3_000_000)
    lab("wait", floods, uploads, code=1)

    assert (tmp_path / "other").read_text().endswith("\n3000000\n")
    for job in (floods, uploads):
        (task,) = lab.tasks(job)
        assert (task["failure"], task["attempts"], HUNG in task["message"]) == ("files", 1, True)


@pytest.mark.parametrize("server", ["lives", "dies"])
def test_a_result_waits_for_its_output_and_others_pass_it(lab, mounts, tmp_path, server):
    """A named pipe that is not read stands for a file system that hangs and comes back."""
    join_far(lab)
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDWR)
    os.write(reader, bytes(65536))
    job = lab.shell("echo $$ > pids; echo output", "--on", "far", "--stdout", fifo)
    (pid,) = lab.pids(1)
    until(lambda: not alive(pid))

    assert lab("run", "--on", "far", "echo", "passed").stdout == "passed\n"
    if server == "dies":
        kill(lab.server_pid)
    assert lab.state(job) == "running"
    os.read(reader, 65536)
    lab("wait", job)

    assert (os.read(reader, 100), lab.tasks(job)[0]["attempts"]) == (b"output\n", 1)
    os.close(reader)


def test_a_worker_stages_other_tasks_and_exits_with_a_root_that_hangs(lab, nfs):
    (nfs / "data").touch()
    (lab.folder / "in").write_text("data\n")
    with own_mounts() as mounts:
        lab.open()
        options = ["--cpus", 40, "--root", f"nfs={nfs}"]
        worker = lab.join("far", options=options, before=mounts.enter())
        gate = lab.shell(UNTIL_RELEASED)
        sweep = lab.submit("--after", gate, "--array", "1-60", "--input", "nfs:data", "true")
        mounts.hang(nfs)
        lab.release()

        lab("run", "--sandbox", "--input", "in", "--output", "out", "cp", "in", "out")
        until(lambda: lab.json("show", sweep)["failures"])
        assert HUNG in lab.json("show", sweep)["failures"][0]["message"]
        lab("cancel", sweep)
        worker.terminate()

        assert (lab.lines("out"), worker.wait(60)) == (["data"], 0)


def test_an_accounts_other_files_are_served_while_its_deputies_hang(site):  # noqa: F811
    alice, mounts = site.alice, Mounts(site.holder)
    nfs = alice.folder / "nfs"
    alice("run", "--stdout", "fine", "echo", "fine")
    fine = alice.json("show", "last")["id"]
    sweep = alice.submit("--wait", "--array", "1-12", "--stdout", nfs / "{index}", "true")
    server = psutil.Process(site.admin.server_pid)

    def file_deputies():
        return [x for x in server.children() if "headway.worker.deputy" in " ".join(x.cmdline())]

    mounts.hang(nfs)
    try:
        asked = [alice.spawn("logs", f"{sweep}.{index + 1}") for index in range(12)]
        assert all(HUNG in each.communicate()[1] for each in asked)
        assert alice("logs", fine).stdout == "fine\n"
        deputies = file_deputies()
        assert 2 <= len(deputies) <= 6

        site.admin("server", "stop")
        until(lambda: not any(alive(deputy.pid) for deputy in deputies))
    finally:
        mounts.release()


def test_a_script_on_it_holds_up_only_its_own_job(lab, mounts, nfs):
    """Its first tasks name no script, so the job has been found to start from local disks."""
    (lab.folder / "commands").write_text("true\n" * 20 + f"sh {nfs}/run.sh\n")
    mounts.hang(nfs)
    job = lab.submit("--each-command", "commands", "--max-parallel", 1)
    until(lambda: lab.tasks(job)[-1]["state"] == "running")
    assert lab("run", "echo", "passed").stdout == "passed\n"
    lab("cancel", job)
    until(lambda: lab.state(job) == "cancelled")
