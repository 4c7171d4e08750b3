"""`headway cancel`."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import click

from headway.cli import parameters as p
from headway.cli.filters import filter_options
from headway.cli.output import print_json, say
from headway.client.client import Client
from headway.client.filters import job_filter
from headway.model.errors import BadInputError
from headway.model.names import parse_span
from headway.model.units import plural
from headway.model.views import BookingInfo, Receipt

_JOBS_LISTED = 10


@click.command()
@click.argument("targets", metavar="[JOB[.INDEX]|FIRST-LAST|BOOKING]...", type=p.JOB_TEXT, nargs=-1)
@filter_options
@p.json_option
def cancel(targets: Sequence[str], as_json: bool, **filters: Any) -> None:
    """End jobs or tasks, or give up bookings.

    Tasks get SIGTERM, and SIGKILL after the grace time. Jobs in a booking become ordinary work.

    Ranges and options choose among your own unfinished jobs, unless the administrator gives --user.
    All are cancelled in one step, so none of them starts meanwhile.

    \b
    Examples:
      headway cancel last
      headway cancel 7.12 7.20-29
      headway cancel 10-20
      headway cancel --name 'train*' --state waiting
      headway cancel --mine
      headway cancel b3
    """
    client = Client()
    jobs = [target for target in targets if not _is_booking(target)]
    which = job_filter(jobs or None, **filters)
    spans = [*map(parse_span, which.jobs or ())]
    if which.narrows and len(jobs) < len(targets):
        raise BadInputError("--name, --state, --user and --mine choose jobs, and not bookings.")
    # All are looked up first: a mistake in any of them must change nothing.
    bookings = [client.booking(target) for target in targets if _is_booking(target)]
    is_search = which.narrows or any(isinstance(span.jobs, range) for span in spans)
    # The jobs go first, or those in a booking would start as ordinary work.
    receipts = client.cancel(jobs or None, **filters) if jobs or not bookings else []
    given_up = [booking.cancel() for booking in bookings]

    if not as_json:
        _report(receipts, given_up, is_search)
    elif is_search or len(receipts) != len(jobs):
        print_json([*receipts, *given_up])
    else:
        answers = [given_up.pop(0) if _is_booking(x) else receipts.pop(0) for x in targets]
        print_json(answers[0] if len(answers) == 1 else answers)


def _is_booking(target: str) -> bool:
    return bool(re.fullmatch(r"[bB][0-9]+", target))


def _report(receipts: list[Receipt], bookings: list[BookingInfo], is_search: bool) -> None:
    cancelled = [receipt for receipt in receipts if receipt.tasks]
    if len(cancelled) > _JOBS_LISTED:
        ids = {receipt.id for receipt in cancelled}
        tasks = plural(sum(receipt.tasks for receipt in cancelled), "task")
        say(f"Cancelled {tasks} of {plural(len(ids), 'job')}: {_as_ranges(ids)}.")
    else:
        for receipt in cancelled:
            say(f"Cancelled {plural(receipt.tasks, 'task')} of job {receipt.id}.")
    if receipts and not any(receipt.tasks or receipt.warnings for receipt in receipts):
        say("No unfinished task matches, so none was cancelled.")
    elif is_search and not receipts:
        say("No unfinished job matches, so none was cancelled.")
    for booking in bookings:
        if not booking.warnings:
            say(f"Cancelled {booking.id}.")


def _as_ranges(numbers: Iterable[int]) -> str:
    """Write `3-7 9`."""
    words = []
    for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in run)
        words.append(f"{first}-{rest[-1]}" if rest else str(first))
    return " ".join(words)
