"""`shell`: a booking of one machine from now, and a shell that lasts as long as it does."""

import os
import signal
import subprocess
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, cast

import click

from headway.cli import parameters as p
from headway.cli.calendar import summary
from headway.cli.output import local_time, say
from headway.client.booking import EARLIEST, Booking, BookingOptions, build_booking
from headway.client.client import Client
from headway.client.job import Job
from headway.client.submission import Options
from headway.client.transport import Transport
from headway.model.environment import (
    part_limits,
    thread_limits,
    visible_devices,
    with_defaults,
    without_defaults,
)
from headway.model.errors import BadInputError, HeadwayError, RefusedError
from headway.model.gpus import WHOLE_DEVICE, GpuNeeds, GpuSpec
from headway.model.home import Home
from headway.model.jobs import DEFAULT_GRACE_SECONDS, BookingState
from headway.model.names import is_targeted
from headway.model.units import format_duration
from headway.model.views import BookingInfo, MemberInfo

MAX_DELAY = timedelta(minutes=2)
"""The longest that `shell` waits for running tasks to make way."""
WARN_SECONDS = (600, 60)
POLL_SECONDS = 5.0

_CANNOT_RUN = 127


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--time", "for_", type=p.DURATION, required=True, help="For how long, at most.")
@p.needs_options
@click.option("--memory", type=p.SIZE, help="Memory to book, such as 32G.")
@p.force_option
@click.argument("command", nargs=-1, type=click.Path(readable=False))
def shell(command: list[str], **given: Any) -> int:
    """Book a part of a machine from now, and start $SHELL, or a command, with it.

    That is this machine, if it has a worker that --on allows.
    Leaving gives it back, and ends what was started there. So does the end of the time, of which
    you are warned: `headway extend $HEADWAY_BOOKING --by 1h` puts it off.

    \b
    Examples:
      headway shell --gpus 1 --time 2h
      headway shell --gpus 1 --time 2h --on gpu3
      headway shell --gpus 1 --time 8h -- jupyter lab --no-browser --KernelManager.transport=ipc
    """
    if (given["nodes"] or 1) > 1:
        raise BadInputError("A shell has only one machine. For several, use `headway book`.")
    if not given["for_"]:
        raise BadInputError("--time must be more than 0.")
    here = _workers_here(given["on"])
    stated = {"resource": dict(given["resource"]), "on": here or given["on"], "name": "shell"}
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _exit_on_signal)
    booking = _book(cast(BookingOptions, given | stated))
    try:
        info = _wait_for_start(booking)
        if not here:
            return _run_elsewhere(booking, info, command, given)
        command = command or [os.environ.get("SHELL") or "/bin/sh"]
        return _run_in_booking(booking, info, command, given["cpus"])
    finally:
        if booking.state in (BookingState.PLANNED, BookingState.ACTIVE):
            booking.cancel()
            with suppress(OSError):  # The terminal may have gone.
                say(f"Released {booking.id}.")


def _exit_on_signal(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_IGN)
    raise click.exceptions.Exit(128 + number)


def _workers_here(on: tuple[str, ...]) -> list[str]:
    """The names of the workers on this machine that `--on` allows."""
    host = os.uname().nodename
    workers = Client().workers.list().present
    allowed = (x for x in workers if not on or is_targeted({x.name, x.rack, *x.labels}, on))
    return [worker.name for worker in allowed if worker.host == host]


def _book(options: BookingOptions) -> Booking:
    """Book from the earliest time, if that is soon.

    If it is far off, ask for now instead, so that the refusal says what is in the way.
    """
    request = build_booking(EARLIEST, options)
    with warnings.catch_warnings(action="ignore"):
        soonest = Transport(Home()).call("POST", "/bookings/dry-run", BookingInfo, request)
    if soonest.start - datetime.now(UTC) <= MAX_DELAY:
        return Client().book(EARLIEST, **options)
    try:
        return Client().book("now", **options)
    except RefusedError as error:
        cause = str(error).partition("\n")[0]
        when = local_time(soonest.start, full=True)
        raise RefusedError(
            f"{cause}\nThere is room from {when}, which `headway book` can hold."
        ) from None


def _wait_for_start(booking: Booking) -> BookingInfo:
    """Return the booking as it is once it has begun. Its GPU ids may change until then."""
    if (info := booking.show()).state is BookingState.PLANNED:
        say(f"Waiting until {local_time(info.start)} for other work to make way.")
    while info.state is BookingState.PLANNED:
        time.sleep(0.2)
        info = booking.show()
    if info.state is not BookingState.ACTIVE:
        raise RefusedError(f"{info.id} was {info.state} before it could be used.")
    info = _keep_alive(booking)
    say(f"Booked {info.id}: {summary(info)}.")
    return info


def _run_elsewhere(
    booking: Booking, info: BookingInfo, command: list[str], given: dict[str, Any]
) -> int:
    """Run it as a job that has all of the booking."""
    from headway.cli.stepping import LOGIN_SHELL
    from headway.cli.streaming import on_terminal, run_and_stream

    (share,) = info.workers
    options: Options = {
        "in_": info.id,
        "name": "shell",
        "cpus": given["cpus"],
        "memory": given["memory"],
        "gpus": given["gpus"],
        "gpu_memory": given["gpu_memory"],
        "gpu_model": given["gpu_model"],
        "resource": share.resources,
        "env": {"HEADWAY_BOOKING": info.id},
        "console": True,
    }
    if not command:
        # A shell is of use even where this folder is missing. A command might do harm there.
        command = ["/bin/sh", "-c", 'cd "$0" || cd; exec "$@"', os.getcwd(), *LOGIN_SHELL]
        options["cwd"] = "/"
    if os.isatty(0) and os.isatty(1):
        options = on_terminal(options)
    has_left = threading.Event()

    def end_with_booking(job: Job) -> None:
        """A task that is running when its booking ends would go on."""
        _watch(booking, info, has_left.wait)
        while not has_left.is_set():
            with suppress(HeadwayError):
                job.cancel()
                return
            has_left.wait(POLL_SECONDS)

    def watch(job: Job) -> None:
        threading.Thread(target=end_with_booking, args=[job], daemon=True).start()

    try:
        return run_and_stream(command, options, on_submitted=watch)
    finally:
        has_left.set()


def _run_in_booking(
    booking: Booking, info: BookingInfo, command: list[str], cpus: int | None
) -> int:
    from headway.worker.processes import trees

    trees.become_subreaper()
    (share,) = info.workers
    own = without_defaults(os.environ)
    worker = next((x for x in Client().workers.list().workers if x.name == share.name), None)
    defaults = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} | (thread_limits(own, cpus) if cpus else {})
    if worker:
        defaults |= _limits_of_part(own, worker, info.id)
    env = with_defaults(own, defaults) | {
        **visible_devices(share.gpus, rocm=worker is not None and worker.rocm),
        "HEADWAY_BOOKING": info.id,
        "HEADWAY_CPUS": str(share.cpus),
        "HEADWAY_WORKER": share.name,
    }
    # Ctrl-C and Ctrl-\ are meant for the command, which gets them from the terminal too.
    for number in (signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)
    try:
        child = subprocess.Popen(command, env=env)
    except OSError as error:
        say(f"Error: Cannot run {command[0]!r}: {error.strerror}.")
        return _CANNOT_RUN
    try:
        _watch(booking, info, partial(_has_exited, child))
    finally:
        _end_descendants(child)
    code = child.wait()
    return code if code >= 0 else 128 - code


def _limits_of_part(env: dict[str, str], worker: MemberInfo, booking: str) -> dict[str, str]:
    for gpu in worker.gpus:
        for holder in gpu.holders:
            if holder.name == booking:
                part = GpuNeeds(share=round(holder.share * WHOLE_DEVICE))
                return part_limits(env, part, GpuSpec(memory=gpu.memory or 0))
    return {}


def _end_descendants(child: "subprocess.Popen[bytes]") -> None:
    """Ask all that is left of the shell to end, and kill whatever outlasts the grace time."""
    from headway.worker.processes import trees

    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGCONT):
        trees.send_signal(_descendants(child), number)
    grace_ends = time.monotonic() + DEFAULT_GRACE_SECONDS
    while True:
        # Signal 0 only tests whether a process is still there.
        kill_or_test = signal.SIGKILL if time.monotonic() > grace_ends else 0
        if not trees.send_signal(_descendants(child), kill_or_test):
            return
        time.sleep(0.05)


def _descendants(child: "subprocess.Popen[bytes]") -> list[int]:
    """All that is left of the shell, but for a server that was started from it."""
    from headway.worker.processes import trees

    child.poll()
    roots = trees.reap_orphans(but=child.pid)
    return trees.with_descendants(
        (x for x in roots if not trees.is_daemon(x)), trees.child_lister()
    )


def _has_exited(child: "subprocess.Popen[bytes]", timeout: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(timeout)
        return True
    _descendants(child)  # This reaps the orphans that have exited.
    return False


def _watch(booking: Booking, info: BookingInfo, ends_within: Callable[[float], bool]) -> None:
    """Return when the shell has ended, or the booking is over. Its end may move meanwhile."""
    left = _seconds_left(info)
    while info.state is BookingState.ACTIVE and left > 0:
        if ends_within(min(left, POLL_SECONDS)):
            return
        with suppress(HeadwayError):  # The booking stands while the server is away.
            info = _keep_alive(booking)
        before = left
        left = _seconds_left(info)
        if left > 0 and any(left <= mark < before for mark in WARN_SECONDS):
            remedy = f"For more: headway extend {info.id} --by 1h"
            say(f"\r\nThis shell ends in {format_duration(left)}. {remedy}\r")
    say(f"\r\n{info.id} is over, and so is this shell.\r")


def _keep_alive(booking: Booking) -> BookingInfo:
    try:
        return booking.keep_alive()
    except HeadwayError:  # The booking is over, or the server cannot store anything.
        return booking.show()


def _seconds_left(info: BookingInfo) -> float:
    return (info.end - datetime.now(UTC)).total_seconds()
