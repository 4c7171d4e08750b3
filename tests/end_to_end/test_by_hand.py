"""GPUs used by hand, with a stand-in for NVML, and `headway shell`."""

import getpass
import os
import pty
import signal
import subprocess

import pytest

from tests.end_to_end.driver import UNTIL_RELEASED, alive, until


@pytest.fixture
def machine(fresh, nvml):
    fresh.env |= nvml.env
    fresh("server", "start", "--cpus", 4, "--name", "w")
    return fresh


def gpus(machine):
    return [(x["state"], x["holder"]) for x in machine.json("worker", "list")["workers"][0]["gpus"]]


def test_a_gpu_that_is_taken_by_hand_is_not_handed_out(machine, nvml):
    machine("book", "--gpus", 2, "--from", "+1h", "--for", "1h")
    nvml.gpu(0, os.getpid())

    first = machine.shell(f"echo $CUDA_VISIBLE_DEVICES; echo $$ > 1; {UNTIL_RELEASED}", "--gpus", 1)
    second = machine.submit("--gpus", 1, "printenv", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
    nvml.gpu(1, *machine.pids(1, "1"))

    (state, holder), busy = gpus(machine)
    assert (state, holder.split()[:2], busy) == (
        "withheld",
        ["process", str(os.getpid())],
        ("busy", f"job {first}"),
    )
    assert holder in machine("why", second).stdout
    assert holder in machine("worker", "list").stdout
    booking = machine.json("show", "b1")
    assert (booking["promise"], holder in booking["reason"]) == ("at_risk", True)

    nvml.gpu(0)
    machine("wait", second)
    assert [machine("logs", job).stdout for job in (first, second)] == ["1\n", "0\nPCI_BUS_ID\n"]
    assert machine.json("show", "b1")["promise"] == "planned"


def test_a_shell_has_its_gpus_to_itself_and_gives_them_back(machine, nvml):
    victim = machine.shell("echo $$ >> pids; sleep 600", "--gpus", 2, "--grace", "1s")
    machine.pids(1)
    controller, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    shell = machine.spawn(
        "shell",
        "--force",
        "--gpus",
        1,
        "--time",
        "1h",
        env={"SHELL": "bash", "HOME": str(machine.folder)},
        before=["setsid", "-c"],
        **streams,
    )

    os.write(controller, b"setsid sleep 600 & sleep 600 & echo $! > $CUDA_VISIBLE_DEVICES\n")
    (inside,) = machine.pids(1, "0")
    nvml.gpu(0, inside)
    until(lambda: gpus(machine)[0][0] == "withheld")
    assert (machine.json("show", "b1")["promise"], machine.state(victim)) == ("planned", "waiting")
    os.write(controller, b"\x03")
    # The shell drops whatever is typed while it attends to Ctrl-C.
    until(
        lambda: os.write(controller, b"echo $HEADWAY_BOOKING >> name\n") and machine.lines("name")
    )
    os.write(controller, b"exit 7\n")

    assert (shell.wait(), machine.lines("name")[-1], alive(inside)) == (7, "b1", False)
    assert machine.json("show", "b1")["state"] == "cancelled"
    for descriptor in (controller, terminal):
        os.close(descriptor)


def test_a_shell_ends_with_its_time_unless_that_is_extended(headway):
    extend = f"{headway.command} extend $HEADWAY_BOOKING --by 2s"
    script = f"{extend}; (env -i setsid sleep 600 & echo $! > pids); sleep 600"

    result = headway("shell", "--time", "4s", "--", "sh", "-c", script, code=128 + signal.SIGHUP)

    booking = headway.json("bookings")[-1]
    assert (booking["state"], booking["promise"], alive(*headway.pids(1))) == (
        "ended",
        "met",
        False,
    )
    assert ("(6s)" in result.stderr, "is over" in result.stderr) == (True, True)


@pytest.mark.parametrize("end", ["hang up", "cancel"])
def test_a_shell_and_its_booking_end_together(headway, end):
    shell = headway.spawn(
        "shell", "--time", "1h", "sh", "-c", "echo $$ > pids; sleep 600", stdin=subprocess.DEVNULL
    )
    (pid,), booking = headway.pids(1), headway.json("bookings")[-1]["id"]

    shell.send_signal(signal.SIGHUP) if end == "hang up" else headway("cancel", booking)

    assert (shell.wait(), alive(pid)) == (128 + signal.SIGHUP, False)
    assert headway.json("show", booking)["state"] == "cancelled"


def test_a_shell_that_cannot_be_had_says_why_and_books_nothing(headway):
    held = headway("book", "--gpus", 2, "--from", "now", "--for", "1h").stdout.strip()
    shell = ("shell", "--time", "1h")

    told = headway(*shell, "--gpus", 1, code=3).stderr
    assert (
        f"{held} of {getpass.getuser()} holds 2 GPUs" in told,
        "There is room from" in told,
    ) == (True, True)
    assert "other" in headway(*shell, "--on", "other", code=3).stderr
    assert "only one machine" in headway(*shell, "--nodes", 2, code=2).stderr
    assert "Cannot run" in headway(*shell, "no-such-program", code=127).stderr

    assert [x["id"] for x in headway.json("bookings") if x["state"] == "active"] == [held]
