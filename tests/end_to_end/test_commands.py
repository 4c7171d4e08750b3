"""What a command is given, and what comes back from it."""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
from http.client import HTTPConnection

import pytest

from tests.end_to_end.driver import COMMAND, PYTHON, UNTIL_RELEASED, alive, until

DUMP_ENV = [PYTHON, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


@pytest.mark.contract
def test_run_gives_the_commands_output_and_exit_code(headway):
    result = headway(
        "run", "--", "sh", "-c", "cat; echo out; echo err >/dev/stderr; exit 7", code=7
    )

    assert (result.stdout, result.stderr) == ("out\n", "err\n")


@pytest.mark.contract
def test_run_exits_with_128_plus_the_signal(headway):
    assert "SIGSEGV" in headway("run", "--", "sh", "-c", "kill -SEGV $$", code=139).stderr


@pytest.mark.parametrize("options", [["--time", "5"], ["--cpus", "99"], ["--nonsense"]])
def test_run_keeps_125_for_failures_of_its_own(headway, options):
    assert headway("run", *options, "--", "true", code=125).stdout == ""


@pytest.mark.contract
def test_arguments_and_variables_arrive_byte_for_byte(headway):
    words = [b"a b", b"", b"'\"$HOME`id`*", b"\xff\xfe", b"--json", b"{index}", b"line\nbreak"]
    script = 'printf "%s\\0" "$RAW" "$@"'

    result = headway(
        "run", "--env", b"RAW=caf\xe9", "--", "sh", "-c", script, "sh", *words, text=False
    )

    assert result.stdout.split(b"\0") == [b"caf\xe9", *words, b""]


@pytest.mark.contract
def test_a_command_gets_the_submitters_context_and_its_own_identity(headway):
    own = {"KEPT": "yes", "SSH_TTY": "/dev/pts/1", "SLURM_JOB_ID": "9", "CUDA_VISIBLE_DEVICES": "7"}

    env = json.loads(headway("run", "--cpus", 2, "--array", 5, "--", *DUMP_ENV, env=own).stdout)

    expected = {
        "KEPT": "yes",
        "SSH_TTY": None,
        "SLURM_JOB_ID": None,
        "CUDA_VISIBLE_DEVICES": "",
        "PWD": str(headway.folder),
        "HEADWAY_JOB_ID": str(headway.json("show", "last")["id"]),
        "HEADWAY_TASK_INDEX": "5",
        "HEADWAY_ATTEMPT": "1",
        "HEADWAY_WORKER": "bench1",
        "HEADWAY_CPUS": "2",
        "OMP_NUM_THREADS": "2",
    }
    assert {name: env.get(name) for name in expected} == expected


def test_a_sweeps_threads_follow_its_cpus_unless_its_user_says_otherwise(headway):
    def threads(*options):
        env = json.loads(headway("run", *options, "--", *DUMP_ENV).stdout)
        return [env.get(f"{name}_NUM_THREADS") for name in ("OMP", "OPENBLAS", "MKL")]

    assert threads("--array", 1) == ["1", "1", "1"]
    assert threads("--array", 1, "--cpus", 2, "--env", "MKL_NUM_THREADS=5") == ["2", "2", "5"]
    assert threads("--array", 1, "--env", "OMP_NUM_THREADS=4") == ["4", None, None]
    assert threads() == [None, None, None]


def test_a_job_that_a_task_submits_gets_defaults_of_its_own(headway):
    submit = f"{COMMAND} submit --cpus 2 -- printenv OMP_NUM_THREADS MKL_NUM_THREADS"

    inner = headway("run", "--array", 1, "--shell", f"MKL_NUM_THREADS=7 {submit}").stdout.strip()

    headway("wait", inner)
    assert headway("logs", inner).stdout.split() == ["2", "7"]


def test_python_has_printed_all_by_the_time_that_it_is_ended(headway):
    program = [PYTHON, "-c", "import time; print('epoch 1'); time.sleep(600)"]

    assert headway("run", "--time", "2s", "--", *program, code=143).stdout == "epoch 1\n"
    assert (
        headway("run", "--env", "PYTHONUNBUFFERED=", "printenv", "PYTHONUNBUFFERED").stdout == "\n"
    )


@pytest.mark.contract
def test_a_temporary_folder_that_the_worker_lacks_is_not_used(headway):
    def made_in(folder):
        return os.path.dirname(headway("run", "mktemp", "-u", env={"TMPDIR": folder}).stdout)

    assert made_in(str(headway.folder)) == str(headway.folder)
    assert os.path.isdir(made_in("/scratch/of/another/machine"))
    assert headway("run", "--env", "TMPDIR=/to/make", "printenv", "TMPDIR").stdout == "/to/make\n"


def test_signals_that_the_servers_shell_ignored_or_blocked_are_reset(fresh):
    def deafen():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR2, signal.SIGCHLD])
        for name in ("HUP", "INT", "QUIT", "USR1", "ALRM", "TSTP", "RTMIN"):
            signal.signal(getattr(signal, f"SIG{name}"), signal.SIG_IGN)

    fresh("server", "start", preexec_fn=deafen)

    masks = fresh("run", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").stdout.split()
    reserved_by_libc = 0b11 << 31
    assert [int(mask, 16) & ~reserved_by_libc for mask in masks[1::2]] == [0, 0]


def test_each_job_looks_for_its_program_itself(headway):
    env = {"PATH": f"{headway.folder}/new:{headway.folder}/old:{os.environ['PATH']}"}
    for version in ("old", "new"):
        (headway.folder / version).mkdir()
        (tool := headway.folder / version / "tool").write_text(f"#!/bin/sh\necho {version}\n")
        tool.chmod(0o755)

        assert headway("run", "tool", env=env).stdout == f"{version}\n"


@pytest.mark.contract
def test_a_clean_environment_has_only_what_is_stated(headway):
    result = headway("run", "--clean-env", "--env", "A=b=c", "--", *DUMP_ENV, env={"OTHER": "x"})

    env = json.loads(result.stdout)
    assert (env["A"], env.get("OTHER"), env.get("OMP_NUM_THREADS")) == ("b=c", None, None)


@pytest.mark.contract
def test_files_are_made_with_the_submitters_umask(headway):
    headway("run", "--stdout", "out/log", "--", "touch", "made", umask=0o027)

    modes = [stat.S_IMODE((headway.folder / name).stat().st_mode) for name in ("made", "out/log")]
    assert modes == [0o640, 0o640]


@pytest.mark.contract
def test_a_secret_reaches_the_task_and_no_listing_or_log(headway):
    secret = "hunter2-very-secret"
    job = headway.submit("--shell", "echo $TOKEN > seen; exit 1", env={"TOKEN": secret})
    headway("wait", job, code=1)

    views = [["jobs"], ["show", job], ["show", f"{job}.1"], ["tasks", job], ["server", "status"]]
    shown = [headway(*view, *json).stdout for view in views for json in ([], ["--json"])]
    assert headway.lines("seen") == [secret]
    assert secret not in "".join(shown) + (headway.home / "server.log").read_text()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--", "no-such-program"], "'no-such-program'"),
        (["--cwd", "no-such-folder", "--", "true"], "no-such-folder'"),
        (["--stdout", "a-file/log", "--", "true"], "a-file/log'"),
    ],
)
@pytest.mark.contract
def test_a_task_that_cannot_start_names_the_cause_and_the_worker(headway, arguments, named):
    (headway.folder / "a-file").touch()
    message = headway("run", *arguments, code=125).stderr

    assert named in message
    assert "on bench1" in message
    assert headway.tasks("last")[0]["failure"] == "start"


@pytest.mark.contract
def test_show_tells_the_story_and_the_end_of_stderr(headway):
    job = headway.shell("seq 5000 >&2; printf '\\033[2Jboom\\n' >&2; exit 3", "--name", "a\x1bb")
    headway("wait", job, code=1)

    shown = headway("show", job).stdout

    for part in ("Submitted by", "Started on bench1", "Exit code 3.", "| 5000\n", "boom"):
        assert part in shown
    assert "| 4000" not in shown
    assert "\x1b" not in shown + headway("jobs").stdout


@pytest.mark.contract
def test_logs_keep_each_attempt(headway):
    script = "echo try $HEADWAY_ATTEMPT; [ $HEADWAY_ATTEMPT = 3 ]"

    assert headway("run", "--retries", 2, "--shell", script).stdout == "try 1\ntry 2\ntry 3\n"

    assert headway("logs", "last").stdout == "try 3\n"
    assert headway("logs", "last.1", "--attempt", 2).stdout == "try 2\n"
    assert "no attempt 4" in headway("logs", "last", "--attempt", 4, code=2).stderr


@pytest.mark.contract
def test_output_can_go_to_the_users_own_files(headway):
    files = ["--stdout", "logs/{index}.txt", "--stderr", "logs/{index}.txt"]

    headway("submit", "--wait", "--array", "1-2", *files, "--shell", "echo a{index}; echo b >&2")

    assert headway.lines("logs/2.txt") == ["a2", "b"]
    assert headway("logs", "last.1").stdout == "a1\nb\n"
    assert "{index}" in headway("submit", "--array", "1-2", "--stdout", "x", "true", code=2).stderr


@pytest.mark.contract
def test_ctrl_c_cancels_a_run(headway):
    run = headway.spawn("run", "--shell", "echo $$; exec sleep 600")
    pid = int(run.stdout.readline())

    run.send_signal(signal.SIGINT)

    assert run.wait() == 130
    assert (headway.state("last"), alive(pid)) == ("cancelled", False)


def test_a_run_whose_reader_has_gone_is_cancelled(headway):
    run = headway.spawn("run", "--shell", "while echo more; do sleep 0.01; done")
    run.stdout.readline()

    run.stdout.close()

    assert (run.wait(), headway.state("last")) == (141, "cancelled")


def test_ctrl_c_only_detaches_from_logs(headway):
    job = headway.shell(f"echo begun; {UNTIL_RELEASED}")
    follower = headway.spawn("logs", job, "--follow")
    assert follower.stdout.readline() == "begun\n"

    follower.send_signal(signal.SIGINT)

    assert (follower.wait(), headway.state(job)) == (130, "running")


def test_wait_draws_a_bar_on_a_terminal_and_ctrl_c_only_detaches(headway):
    job = headway.shell(UNTIL_RELEASED)
    terminal, its_end = os.openpty()
    waiter = headway.spawn("wait", job, stderr=its_end, stdout=subprocess.DEVNULL)
    screen = bytearray()
    until(lambda: screen.extend(os.read(terminal, 4096)) or b"1 running" in screen)

    waiter.send_signal(signal.SIGINT)

    assert (waiter.wait(), headway.state(job)) == (130, "running")
    os.close(terminal)
    os.close(its_end)


def test_wait_exits_with_124_at_its_timeout_and_1_for_a_failure(headway):
    slow, failing = headway.shell(UNTIL_RELEASED), headway.shell("exit 4")

    assert "carries on" in headway("wait", slow, "--timeout", "0.2s", code=124).stderr
    headway.release()
    headway("wait", slow)
    assert "Exit code 4" in headway("wait", slow, failing, code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["show", "999999"], 2, "no job 999999"),
        (["show", "seven"], 2, "not a job"),
        (["pause", "1.2"], 2, "whole job"),
        (["submit"], 2, "no command"),
        (["submit", "--shell", "\N{NO-BREAK SPACE}"], 2, "The command is empty"),
        (["submit", "--memory", "4", "true"], 2, "--memory: '4' has no unit"),
        (["submit", "--cpus", "0", "true"], 2, "at least 1"),
        (["submit", "--array", "1-20000000", "true"], 2, "limit"),
        (["submit", "--array", "1", "--each-line", "x", "true"], 2, "only one"),
        (["submit", "--each-row", "missing.csv", "true"], 2, "missing.csv"),
        (["submit", "--after", "999999", "true"], 2, "no job 999999"),
        (["submit", "--stderr", "/dev/stdout", "true"], 2, "2>&1"),
        (["submit", "--array", "1-2", "--stdout", "out", "true"], 2, "Tasks 1 and 2 would"),
        (["submit", "--gpus", "3", "true"], 3, "2 GPUs (bench1)"),
        (["submit", "--memory", "5G", "true"], 3, "4G of memory"),
        (["submit", "--resource", "fpga=1", "true"], 3, "fpga"),
    ],
)
def test_bad_input_gets_a_short_error_and_changes_nothing(headway, arguments, code, cause):
    before = headway.json("jobs")

    result = headway(*arguments, code=code)

    assert cause in result.stderr
    assert (result.stdout, result.stderr.count("\n") <= 2) == ("", True)
    assert headway.json("jobs") == before


def test_json_that_is_nested_without_end_is_bad_input(headway):
    deep = '{"x":' + "[" * 200_000 + "]" * 200_000 + "}"
    (headway.folder / "deep.json").write_text(deep)
    connection = HTTPConnection("headway")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect(str(headway.home / "server.sock"))
        connection.request("POST", "/api/v1/jobs", deep, {"Content-Type": "application/json"})
        response = connection.getresponse()

        assert (response.status, b"nested too deeply" in response.read()) == (400, True)
    assert "not a ticket" in headway("worker", "start", "--join", "deep.json", code=2).stderr
    assert "no server's address" in headway("login", "deep.json", code=2).stderr


@pytest.mark.contract
def test_two_names_for_one_output_file_share_it(headway):
    headway("run", "--stdout", "o", "--stderr", "./o", "--shell", "echo out; echo err >&2")

    assert headway.lines("o") == ["out", "err"]


@pytest.mark.contract
@pytest.mark.parametrize("path", ["o", "../{job}.out"])
def test_a_retry_starts_its_file_afresh_and_the_earlier_output_stays(headway, path):
    job = headway.shell("echo $HEADWAY_ATTEMPT; false", "--retries", 2, "--stdout", path)
    headway("wait", job, code=1)

    assert headway.lines(path.format(job=job)) == ["3"]
    assert [headway("logs", job, "--attempt", n).stdout for n in "123"] == ["1\n", "2\n", "3\n"]
    assert headway("logs", job).stdout == "3\n"

    for archive in (headway.folder / path).parent.glob(f".headway-logs-*-{job}"):
        shutil.rmtree(archive)
    assert "overwritten" in headway("logs", job, "--attempt", 1, code=2).stderr


def test_a_retry_that_never_opens_its_file_is_not_given_the_earlier_output(headway):
    (headway.folder / "work").mkdir()
    options = ["--retries", 1, "--cwd", "work", "--stdout", headway.folder / "o"]
    job = headway.shell("echo first; rmdir ../work; false", *options)
    headway("wait", job, code=1)

    assert [headway("logs", job, "--attempt", n).stdout for n in "12"] == ["first\n", ""]


def test_ctrl_c_while_a_sweep_is_being_read_submits_nothing(headway):
    before = headway.json("jobs")
    run = headway.spawn("run", "--each-line", "-", "echo", "{line}", stdin=subprocess.PIPE)
    run.stdin.write("line\n" * 100_000 + "half a li")  # More than a pipe holds, so it is reading.
    run.stdin.flush()

    run.send_signal(signal.SIGINT)
    run.communicate()

    assert (run.returncode, headway.json("jobs")) == (130, before)


def test_a_run_whose_output_cannot_be_written_is_cancelled(headway):
    with open("/dev/full", "w") as full:
        run = headway.spawn("run", "--shell", f"echo hello; {UNTIL_RELEASED}", stdout=full)
    run.communicate()

    assert run.returncode == 125
    until(lambda: headway.state("last") == "cancelled")
