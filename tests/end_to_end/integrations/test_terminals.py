"""Terminals, standard input and forwarded ports."""

import hashlib
import os
import signal
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from headway import BadInputError, Client
from headway.cli.forwarding import CHECK_TASK_SECONDS
from tests.end_to_end.driver import PYTHON, UNTIL_RELEASED, kill, until
from tests.end_to_end.lab import with_mounts
from tests.end_to_end.terminal import Person

BASH = ["env", "PS1=ready> ", "bash", "--norc"]
SERVE = """
import http.server
server = http.server.ThreadingHTTPServer({address}, http.server.SimpleHTTPRequestHandler)
print(server.server_port, file=open("port", "w"), flush=True)
server.serve_forever()
"""
ONE_CONNECTION = """
import os, socket
with socket.create_server(("127.0.0.1", 0)) as listener:
    print(listener.getsockname()[1], file=open("port", "w"), flush=True)
    connection, _ = listener.accept()
"""


def size_becomes(person, expected):
    def has_it():
        person.type("echo size=$(stty size)\n")
        return person.sees(r"size=(\d+ \d+)")[1] == expected

    until(has_it)


@pytest.mark.parametrize("worker", ["head", "near"])
def test_run_gives_bash_a_terminal_with_job_control(cluster, worker):
    with Person(cluster, "run", "--on", worker, "--pty", "--", *BASH) as person:
        person.sees("ready> ")
        person.type("echo $TERM:$HEADWAY_WORKER\n")
        person.sees(f"vt100:{worker}")
        size_becomes(person, "30 100")
        person.resize(40, 120)
        size_becomes(person, "40 120")

        person.type(f"{PYTHON} -c 'print(6 * 7); input()'\n")
        person.sees("42\r\n")
        person.type("\x1a")
        person.sees("(?s)Stopped.*ready> ")
        person.type("fg\n")
        person.sees(r"input\(\)")
        person.type("\n")
        person.sees("ready> ")
        person.type("exit 5\n")

        assert person.exit_code() == 5
    assert cluster.tasks("last")[0]["exit_code"] == 5
    assert f"vt100:{worker}" in cluster("logs", "last").stdout


def test_pdb_stops_in_a_task_and_ctrl_c_goes_to_the_program(cluster):
    program = "import os\nx = 20\nbreakpoint()\nos.execlp('sed', 'sed', '-u', 's/^/got /')"
    with Person(cluster, "run", "--on", "far", "--pty", "--", PYTHON, "-c", program) as person:
        person.sees(r"\(Pdb\) ")
        person.type("p x + 22\n")
        person.sees(r"(?s)42.*\(Pdb\) ")
        person.type("continue\nthis\n")
        person.sees("got this")
        person.type("\x03")

        assert person.exit_code() == 128 + signal.SIGINT


def test_a_terminal_shows_what_a_command_printed_however_soon_it_ended(cluster):
    for _ in range(3):
        result = cluster("run", "--pty", "--", "sh", "-c", "test -t 1 && echo on a tty", input="")
        assert result.stdout == "on a tty\n"


def test_a_hang_up_ends_the_job(cluster):
    with Person(cluster, "run", "--grace", "10m", "--pty", "--", *BASH) as person:
        person.sees("ready> ")

        person.hang_up()

        cluster("wait", "last", code=1)


def test_exec_gives_a_shell_that_ends_with_its_task(cluster):
    job = cluster.submit("--env", "SHELL=/bin/sh", "--grace", "10m", "--shell", UNTIL_RELEASED)
    until(lambda: cluster.state(job) == "running")
    with Person(cluster, "exec", job, "--pty") as person:
        size_becomes(person, "30 100")

        cluster.release()

        assert person.exit_code() == 128 + signal.SIGHUP
    cluster("wait", job)


def test_a_shell_on_another_machine_has_its_booking_and_gives_it_back(cluster):
    laptop = with_mounts("hostname laptop")
    line = ("shell", "--on", "far", "--gpus", 1, "--time", "1h")
    with Person(cluster, *line, before=laptop, env={"SHELL": "/bin/sh"}) as person:
        booking = person.sees(r"Booked (b\d+)")[1]
        person.type("echo $HEADWAY_WORKER:$CUDA_VISIBLE_DEVICES:$HEADWAY_BOOKING:$PWD; exit 3\n")
        person.sees(f"far:0:{booking}:{cluster.folder}")

        assert person.exit_code() == 3
    assert cluster.json("show", booking)["state"] in ("ended", "cancelled")
    assert cluster(*line, "--", "tr", "a", "b", before=laptop, input="aa").stdout == "bb"


def test_a_shell_on_another_machine_ends_with_its_booking(cluster):
    line = ("shell", "--on", "far", "--cpus", 1, "--time", "1h", "--", *BASH)
    with Person(cluster, *line, before=with_mounts("hostname laptop")) as person:
        booking = person.sees(r"Booked (b\d+)")[1]
        person.sees("ready> ")

        cluster("cancel", booking)

        person.sees("is over")
        assert person.exit_code() != 0
    assert cluster.state("last") == "cancelled"


def test_each_task_reads_its_own_file(cluster):
    for index in (1, 2):
        (cluster.folder / f"in-{index}").write_text(f"text {index}\n")
    for where in ([], ["--sandbox", "--on", "far"]):
        result = cluster("run", *where, "--array", "1-2", "--stdin", "in-{index}", "cat")
        assert result.stdout == "text 1\ntext 2\n"


def test_submit_keeps_its_standard_input_for_every_task_and_attempt(cluster):
    script = 'read word; echo "$word"; [ "$HEADWAY_ATTEMPT" = 2 ]'
    options = ("--array", "1-2", "--retries", 1, "--stdin", "-")
    job = cluster.submit(*options, "--shell", script, input="kept\n")

    cluster("wait", job)

    assert cluster("logs", job).stdout == "kept\nkept\n"


def test_run_streams_more_input_than_could_be_kept(cluster):
    data = os.urandom(6 << 20)

    result = cluster("run", "--on", "near", "--stdin", "-", "sha256sum", input=data, text=False)

    assert result.stdout.split()[0].decode() == hashlib.sha256(data).hexdigest()
    assert b"1M" in cluster("submit", "--stdin", "-", "cat", input=data, text=False, code=2).stderr
    assert (
        cluster("run", "--stdin", "-", "head", "-c", 2, input=data, text=False).stdout == data[:2]
    )


def test_a_task_never_succeeds_on_input_that_was_cut_short(cluster):
    script = "trap '' TERM; echo started; cat"
    runner = cluster.spawn("run", "--grace", "1s", "--stdin", "-", "--shell", script, stdin=-1)
    assert runner.stdout.readline() == "started\n"
    runner.send_signal(signal.SIGINT)
    runner.communicate(timeout=60)
    assert cluster.tasks("last")[0]["signal"] == signal.SIGKILL

    with Client(cluster.home) as client:
        job = client.submit(["cat"], console=True)
        with job.console() as console:
            console.write(b"half")
        assert job.wait().state == "failed"
        assert "that fed it had gone" in job.tasks()[0].message


def test_input_that_cannot_be_given_is_refused(cluster):
    (cluster.folder / "data").write_text("kept")

    def refusal(*options):
        return cluster("run", *options, "cat", input="", code=125).stderr

    assert "No such file" in refusal("--stdin", "missing")
    assert "same file" in refusal("--stdin", "data", "--stdout", "./data")
    assert "one task" in refusal("--pty", "--array", "1-2")
    assert "--retries" in refusal("--stdin", "-", "--retries", 1)
    assert "--stdout" in refusal("--pty", "--stdout", "out")
    assert "--stdin" in refusal("--pty", "--stdin", "data")
    with Client(cluster.home) as client, pytest.raises(BadInputError, match="the worker's"):
        client.submit(["cat"], stdin="/dev/stdin")
    assert (cluster.folder / "data").read_text() == "kept"


def serve(cluster, address=("127.0.0.1", 0), program=None):
    program = program or SERVE.format(address=address)
    job = cluster.submit("--on", "near", "--no-rerun", PYTHON, "-c", program)
    port = int(until(lambda: cluster.lines("port"))[0])
    until(lambda: cluster.state(job) == "running")
    return job, port


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as page:
        return page.read()


def test_forward_reaches_a_tasks_web_server_until_the_task_ends(cluster):
    data = os.urandom(3 << 20)
    (cluster.folder / "weights").write_bytes(data)
    job, port = serve(cluster)
    forwarder = cluster.spawn("forward", job, port)
    url = forwarder.stdout.readline().strip()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fetch, [f"{url}/weights"] * 4)) == [data] * 4

    cluster("cancel", job)
    assert forwarder.wait(60) == 0


def test_forward_reaches_only_what_the_task_listens_on(cluster):
    with (
        socket.create_server(("127.0.0.1", 0)) as stranger,
        socket.create_server(("127.0.0.1", 0)) as same_port,
    ):
        job, port = serve(cluster, address=("127.0.0.2", same_port.getsockname()[1]))
        refusal = cluster("forward", job, stranger.getsockname()[1], code=3).stderr
        assert "No process of the task listens" in refusal
        assert "in use" in cluster("forward", job, port, "--local-port", port, code=2).stderr

        forwarder = cluster.spawn("forward", job, port)
        assert fetch(forwarder.stdout.readline().strip() + "/port") == b"%d\n" % port


def connect(forwarder):
    port = int(forwarder.stdout.readline().rpartition(":")[2])
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def test_forward_spares_a_programs_only_connection_and_passes_on_its_last_bytes(cluster):
    job, port = serve(cluster, program=ONE_CONNECTION + "connection.sendall(bytes(7 << 20))")
    forwarder = cluster.spawn("forward", job, port)
    with connect(forwarder) as connection, connection.makefile("rb") as stream:
        cluster("wait", job)
        with suppress(subprocess.TimeoutExpired):
            forwarder.wait(1.5 * CHECK_TASK_SECONDS)

        assert len(stream.read()) == 7 << 20
        assert forwarder.wait(60) == 0


def test_a_connection_that_is_lost_is_reset_and_does_not_look_complete(cluster):
    ending = "connection.sendall(b'%d\\n' % os.getppid()); connection.recv(1)"
    job, port = serve(cluster, program=ONE_CONNECTION + ending)
    forwarder = cluster.spawn("forward", job, port)
    with connect(forwarder) as connection, connection.makefile("rb") as stream:
        kill(int(stream.readline()))

        with pytest.raises(ConnectionResetError):
            stream.read()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another account")
def test_forward_lets_no_other_account_in(cluster):
    job, port = serve(cluster)
    forwarder = cluster.spawn("forward", job, port)
    local = forwarder.stdout.readline().strip().rpartition(":")[2]
    request = f"exec 3<>/dev/tcp/127.0.0.1/{local}; printf 'GET /port HTTP/1.0\\n\\n' >&3; cat <&3"

    def answer_to(user):
        return subprocess.run(
            ["bash", "-c", request], user=user, cwd="/", capture_output=True
        ).stdout

    assert b"200 OK" in answer_to(0)
    assert answer_to("nobody") == b""
