"""`user` and `usage`."""

import re
from typing import Any

import click

from headway.cli import parameters as p
from headway.cli.output import local_time, plain, print_json, print_lines, print_table, say
from headway.client.client import Client
from headway.client.keywords import Time, past
from headway.model.errors import BadInputError
from headway.model.units import format_duration, format_hours, parse_duration
from headway.model.views import Invitation, UserInfo, UserUsage

_NONE = "none"
_SHARED_HELP = "Their tasks run under the workers' account, and can read all that it can."


def _hours(text: str) -> float | str:
    if text != _NONE and not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,6})?", text):
        raise BadInputError(f"{text!r} is not a number of hours. Write it like 200, 0.5 or none.")
    return _NONE if text == _NONE else float(text)


_HOURS = p.Parsed("n|none", _hours)
_AHEAD = p.Parsed("duration|none", lambda text: _NONE if text == _NONE else parse_duration(text))
_PAST = p.Parsed("time", past)


@click.group()
def user() -> None:
    """Let other people use this server.

    \b
    Examples:
      headway user add alice
      headway user limit --ahead 14d --gpu-hours 200
    """


@user.command()
@click.argument("name")
@click.option("--account", metavar="UNIX", help="Their Unix account.  [default: the name]")
@click.option("--shared-account", is_flag=True, help=_SHARED_HELP)
@click.option("--read-only", is_flag=True, help="They may only look, as a dashboard does.")
@p.json_option
def add(name: str, as_json: bool, **given: Any) -> None:
    """Add a user, and print their token. It is not shown again.

    \b
    Examples:
      headway user add alice --account asmith
      headway user add prometheus --read-only
    """
    _show_invitation(Client().users.add(name, **given), as_json)


@user.command("set")
@click.argument("name")
@click.option("--shared-account", is_flag=True, help=_SHARED_HELP)
@click.option("--own-account", is_flag=True, help="Their tasks run only under their own account.")
@p.json_option
def set_(name: str, shared_account: bool, own_account: bool, as_json: bool) -> None:
    """Choose under which account a user's tasks run, those that are waiting included.

    \b
    Examples:
      headway user set alice --shared-account
      headway user set alice --own-account
    """
    if shared_account == own_account:
        raise BadInputError("Give either --shared-account or --own-account.")
    info = Client().users.set(name, shared_account=shared_account)
    if as_json:
        print_json(info)
    elif shared_account:
        say(f"Tasks of {name} now run under their worker's account.")
    else:
        say(f"Tasks of {name} now run only as {info.account}.")


@user.command()
@click.argument("name", required=False)
@p.json_option
def token(name: str | None, as_json: bool) -> None:
    """Revoke a user's token, or your own, and print a new one.

    \b
    Examples:
      headway user token    # as the administrator, to log in on another machine
      headway user token alice
    """
    _show_invitation(Client().users.token(name), as_json)


@user.command("list")
@p.json_option
def list_(as_json: bool) -> None:
    """List the users, with the limits on their bookings.

    \b
    Example:
      headway user list
    """
    _show(Client().users.list(), as_json)


@user.command()
@click.argument("name")
@p.json_option
def remove(name: str, as_json: bool) -> None:
    """Revoke a user's token for good. Their jobs and bookings stay.

    \b
    Example:
      headway user remove alice
    """
    info = Client().users.remove(name)
    if as_json:
        print_json(info)
    else:
        say(f"Removed {name}.")


@user.command()
@click.argument("name", required=False)
@click.option("--ahead", type=_AHEAD, help="Each booking must end within this long.")
@click.option("--cpu-hours", type=_HOURS, help="What may be booked at a time, in all.")
@click.option("--gpu-hours", type=_HOURS, help="The same for GPUs.")
@p.json_option
def limit(name: str | None, as_json: bool, **given: Any) -> None:
    """Limit a user's bookings; without a name, each user's who has no such limit of their own.

    \b
    Examples:
      headway user limit --ahead 14d --gpu-hours 200
      headway user limit alice --gpu-hours 500
      headway user limit alice --gpu-hours none
    """
    limits = {key: None if x == _NONE else x for key, x in given.items() if x is not None}
    _show(Client().users.limit(name, **limits), as_json)


@click.command()
@click.option("--since", type=_PAST, help="A date, or how long ago.  [default: 30d]")
@click.option("--until", type=_PAST, help="The same.  [default: now]")
@p.json_option
def usage(since: Time | None, until: Time | None, as_json: bool) -> None:
    """Show the CPU and GPU hours that each user's tasks and bookings held, and used.

    USED is the time for which their tasks kept GPUs busy.

    \b
    Examples:
      headway usage --since 7d
      headway usage --since 2027-01-01 --until 2027-02-01 --json
    """
    report = Client().usage(since, until)
    if as_json:
        print_json(report)
        return
    print_table(
        [
            "USER",
            "CPU HOURS",
            "GPU HOURS",
            "USED GPU HOURS",
            "BOOKED CPU HOURS",
            "BOOKED GPU HOURS",
        ],
        map(_usage_row, report.users),
    )
    say(f"From {local_time(report.since, full=True)} to {local_time(report.until, full=True)}.")
    for each in report.users:
        unmeasured = each.gpu_seconds - each.measured_gpu_seconds
        if each.used_gpu_seconds is not None and _in_hours(unmeasured) != _in_hours(0):
            say(
                f"{_in_hours(unmeasured)} of the GPU hours of {plain(each.user)} were not measured."
            )


def _usage_row(usage: UserUsage) -> list[str | None]:
    times = [
        usage.cpu_seconds,
        usage.gpu_seconds,
        usage.used_gpu_seconds,
        usage.booked_cpu_seconds,
        usage.booked_gpu_seconds,
    ]
    return [usage.user, *(None if seconds is None else _in_hours(seconds) for seconds in times)]


def _in_hours(seconds: float) -> str:
    return f"{max(seconds, 0) / 3600:,.2f}"


def _show_invitation(invitation: Invitation, as_json: bool) -> None:
    if as_json:
        print_json(invitation)
        return
    print_lines([invitation.token])
    if invitation.url:
        say(f"{invitation.name} runs `headway login {invitation.url}`, and gives it that token.")


def _show(users: list[UserInfo], as_json: bool) -> None:
    if as_json:
        print_json(users)
    else:
        print_table(["USER", "ACCOUNT", "ADDED", "MAY BOOK"], map(_row, users))


def _row(info: UserInfo) -> list[object]:
    if info.read_only:
        return [info.name, None, local_time(info.added), "nothing: read-only"]
    limits = info.limits
    parts = [] if limits.ahead is None else [f"{format_duration(limits.ahead)} ahead"]
    times = {"CPU": limits.cpu_time, "GPU": limits.gpu_time}
    parts += (format_hours(x, kind) for kind, x in times.items() if x is not None)
    unlimited = "anything, as administrator" if info.admin else "anything"
    note = " (shared)" if info.shared_account else " (authorized)" if info.authorized else ""
    return [info.name, info.account + note, local_time(info.added), ", ".join(parts) or unlimited]
