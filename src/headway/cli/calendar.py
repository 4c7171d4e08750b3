"""`book`, `bookings`, `rebook`, `extend` and `plan`."""

from datetime import UTC, datetime
from typing import Any, cast

import click
import msgspec

from headway.cli import parameters as p
from headway.cli import wording
from headway.cli.output import local_time, plain, print_json, print_lines, print_table, say
from headway.client.booking import EARLIEST, BookingOptions, build_booking
from headway.client.client import Client
from headway.client.keywords import Time, point
from headway.client.transport import Transport
from headway.model.home import Home
from headway.model.jobs import BookingState
from headway.model.resources import Needs, describe_amounts
from headway.model.units import format_duration, listed
from headway.model.views import BookingInfo, MoveInfo, SeatInfo

FINISHED_BOOKINGS_SHOWN = 5

_NOT_OVER = (BookingState.PLANNED, BookingState.ACTIVE)
_RELEASED = "booking_released_idle"
_START = p.Parsed("time", lambda text: EARLIEST if text.lower() == EARLIEST else point(text))


@click.command()
@click.option("--from", "from_", type=_START, required=True, help="Its start, or `earliest`.")
@click.option("--for", "for_", type=p.DURATION, help="Its length.")
@click.option("--until", metavar="TIME", help="Its end, in place of --for.")
@p.needs_options
@click.option("--memory", type=p.SIZE, help="Memory on each node, such as 32G.")
@click.option("--gpu-ids", metavar="ID[,ID]", help="These very GPUs, of the worker named by --on.")
@click.option("--name", help="A name for listings.")
@p.force_option
@click.option("--dry-run", is_flag=True, help="Show what would be booked only.")
@p.json_option
def book(from_: Time, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Book CPUs and GPUs for a time, and print the booking's name.

    Other work makes way for it. Use it by hand, or run jobs in it with `submit --in`.

    With GPUs, it also holds up to their share of the worker's CPUs and memory, unless --cpus and
    --memory say how much. Its GPU ids are provisional until it begins, unless --gpu-ids fixes them.

    \b
    Examples:
      headway book --gpus 2 --cpus 8 --from 'thu 14:00' --for 3h
      headway book --gpus 4 --from earliest --for 1d
      headway book --cpus 16 --from 9am --until 17:30
      headway book --on gpu1 --gpu-ids 2,3 --from 'fri 9:00' --for 8h
    """
    options = cast(BookingOptions, given | {"resource": dict(given["resource"])})
    path = "/bookings/dry-run" if dry_run else "/bookings"
    info = Transport(Home()).call("POST", path, BookingInfo, build_booking(from_, options))
    if as_json:
        print_json(msgspec.structs.asdict(info) | {"id": None} if dry_run else info)
        return
    if not dry_run:
        print_lines([info.id])
    say(f"{'Not booked, but it could be' if dry_run else 'Booked'}: {summary(info)}.")
    _say_what_may_change(info)
    if not dry_run:
        _say_when_released(info)


@click.command()
@click.option("--all", "everything", is_flag=True, help="Every past booking, not just the latest.")
@p.json_option
def bookings(everything: bool, as_json: bool) -> None:
    """List the bookings that are not over, and the latest that are.

    With --json, every booking is listed.

    \b
    Example:
      headway bookings
    """
    infos = Client().bookings(finished=None if everything or as_json else FINISHED_BOOKINGS_SHOWN)
    if as_json:
        print_json(infos)
    elif not infos:
        say("There are no bookings. `headway book` makes one.")
    else:
        print_table(
            ["BOOKING", "NAME", "USER", "STATE", "PROMISE", "FROM", "UNTIL", "IDLE", "HOLDS"],
            map(_booking_row, sorted(infos, key=lambda info: info.start)),
        )
        if any(info.watched is False for info in infos):
            say("A ? marks time with no task in a booking where use by hand cannot be seen.")
        for info in infos:
            _say_when_released(info)
            if info.moves and info.state in _NOT_OVER:
                say(f"{info.id} moved {_move(info.moves[-1])}")


def _booking_row(info: BookingInfo) -> list[object]:
    return [
        info.id,
        info.name and info.name[:30],
        info.user,
        f"{info.state} (idle)" if info.reason_code == _RELEASED else info.state,
        wording.promise_word(info.promise),
        local_time(info.start),
        local_time(info.end),
        f"{_idle_time(info)}?" if info.watched is False else _idle_time(info),
        f"{_holdings(info)} (provisional)" if info.provisional else _holdings(info),
    ]


@click.command()
@click.argument("booking", type=p.BOOKING)
@click.option("--from", "from_", type=_START, help="Its new start, or `earliest`.")
@click.option("--for", "for_", type=p.DURATION, help="Its new length, from its start.")
@click.option("--until", metavar="TIME", help="Its new end, in place of --for.")
@click.option("--on", metavar="NAME", multiple=True, help="Move it to this worker, label or rack.")
@click.option("--gpu-ids", metavar="ID[,ID]", help="Fix it to these very GPUs.")
@p.force_option
@p.json_option
def rebook(booking: str, as_json: bool, **given: Any) -> None:
    """Move, shorten or extend a booking. If that is refused, it stays as it was.

    --from alone keeps its length. Once it has begun, only its end can change.

    \b
    Examples:
      headway rebook b3 --from 'fri 9:00'
      headway rebook b3 --until 16:00
      headway rebook b3 --on gpu2 --for 8h
    """
    info = Client().booking(booking).rebook(**given)
    if as_json:
        print_json(info)
    else:
        say(f"Rebooked {info.id}: {summary(info)}.")
        _say_what_may_change(info)
        _say_when_released(info)


@click.command()
@click.argument("booking", type=p.BOOKING)
@click.option("--by", type=p.DURATION, required=True, help="How much later it ends.")
@p.force_option
@p.json_option
def extend(booking: str, by: float, force: bool, as_json: bool) -> None:
    """Make a booking end later, on the same workers and GPUs.

    \b
    Example:
      headway extend b3 --by 2h
    """
    info = Client().booking(booking).extend(by, force=force)
    if as_json:
        print_json(info)
    else:
        say(f"Extended {info.id}: {summary(info)}.")
        _say_when_released(info)


@click.command()
@click.option("--for", "for_", type=p.DURATION, help="How far ahead.  [default: all, up to 2w]")
@p.json_option
def plan(for_: float | None, as_json: bool) -> None:
    """Draw the calendar: what runs, what is planned and booked, and what is free.

    \b
    Examples:
      headway plan
      headway plan --for 8h
    """
    calendar = Client().plan()
    if as_json:
        print_json(calendar)
    elif not calendar.workers:
        say("There is no worker yet.")
    else:
        from headway.cli.timeline import draw

        print_lines(draw(calendar, for_))


def show_booking(info: BookingInfo, as_json: bool) -> None:
    if as_json:
        print_json(info)
        return
    name = f" ({plain(info.name)})" if info.name else ""
    promise = ". ".join(filter(None, [wording.promise_word(info.promise), info.reason]))
    times = {"From": local_time(info.start, full=True), "Until": local_time(info.end, full=True)}
    lines = [f"Booking {info.id}{name} of {info.user}: {info.state}"]
    lines += wording.fields(**times, Length=_length(info))
    lines += wording.fields(**{"Ended" if info.reason_code == _RELEASED else "Promise": promise})
    lines += wording.fields(Idle=_describe_idleness(info))
    for share in info.workers:
        lines += wording.fields(Holds=_holding(share), **{"By hand": _by_hand(info, share)})
    for move in info.moves:
        lines += wording.fields(Moved=_move(move))
    print_lines(lines)


def summary(info: BookingInfo) -> str:
    start = local_time(info.start, full=True)
    end = local_time(info.end, full=True)
    return f"{_holdings(info)}, from {start} to {end} ({_length(info)})"


def _by_hand(info: BookingInfo, share: SeatInfo) -> str | None:
    """The GPUs of a booking that is over may be somebody else's by now."""
    if not share.gpus or info.state not in _NOT_OVER:
        return None
    setting = f"CUDA_VISIBLE_DEVICES={','.join(share.gpus)}"
    return f"{setting} (provisional until it begins)" if info.provisional else setting


def _say_what_may_change(info: BookingInfo) -> None:
    if info.provisional and any(share.gpus for share in info.workers):
        say(
            "The GPU ids are provisional until it begins, and so is the worker unless --on names "
            "it. `headway show` has them then. --gpu-ids with --on fixes them."
        )
    elif info.provisional:
        say("The worker is provisional until it begins. --on fixes it.")
    if info.extras:
        kinds = " and ".join("CPUs" if kind == "cpus" else kind for kind in info.extras)
        options = " and ".join(f"--{kind}" for kind in info.extras)
        say(
            f"It holds up to its GPUs' share of the {kinds}, as far as other work can spare that. "
            f"To be sure of an amount, book with {options}."
        )


def _say_when_released(info: BookingInfo) -> None:
    if info.release_at:
        say(f"{info.id} is released at {local_time(info.release_at)}, if still idle then.")


def _idle_time(info: BookingInfo) -> str | None:
    if info.idle_since is None:
        return None
    return format_duration(max((datetime.now(UTC) - info.idle_since).total_seconds() // 1, 0))


def _describe_idleness(info: BookingInfo) -> str | None:
    if (time := _idle_time(info)) is None:
        return None
    text = f"For {time}" if info.watched else f"For {time}, though use by hand cannot be seen"
    if info.release_at:
        text += f". It is released at {local_time(info.release_at)}, if still idle then"
    return text


def _length(info: BookingInfo) -> str:
    return format_duration((info.end - info.start).total_seconds())


def _holdings(info: BookingInfo) -> str:
    return listed([_holding(share) for share in info.workers], 3)


def _move(move: MoveInfo) -> str:
    """Such as `from GPU 0 on gpu1 to GPU 5 on gpu2 at 14:02. It spared job 7.`"""
    before, after = (listed([*map(_seat, seats)], 3) for seats in (move.before, move.after))
    return f"from {before} to {after} at {local_time(move.time)}. {move.reason}"


def _seat(seat: SeatInfo) -> str:
    if not seat.gpus:
        return seat.name
    return f"{'GPUs' if len(seat.gpus) > 1 else 'GPU'} {','.join(seat.gpus)} on {seat.name}"


def _holding(share: SeatInfo) -> str:
    """What a booking holds on one worker, such as `4 CPUs, GPUs 0,1 on gpu7`."""
    needs = Needs(cpus=share.cpus, memory=share.memory or 0)
    text = describe_amounts(needs.amounts() | share.resources)
    if share.gpus:
        noun = "GPUs" if len(share.gpus) > 1 else "GPU"
        if share.gpu_share < 1:
            noun = f"{share.gpu_share:g} of {noun}"
        text += f", {noun} {','.join(share.gpus)}"
    return f"{text} on {share.name}"
