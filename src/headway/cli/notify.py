"""`notify`."""

import sys
from collections.abc import Iterator

import click

from headway.cli import parameters as p
from headway.cli.output import local_time, plain, print_json, print_lines, say
from headway.cli.wording import fields
from headway.client.client import Client
from headway.model.errors import BadInputError
from headway.model.notifications import MAX_URL_LENGTH, AddressInfo
from headway.model.text import decode
from headway.model.units import plural

_MAX_INPUT_BYTES = 4 * MAX_URL_LENGTH + 8
"""Enough to see that a URL is too long, in any encoding."""


@click.command()
# Click would quote a surplus argument in its error, and that may be a part of the secret.
@click.argument("urls", metavar="[URL]", nargs=-1)
@click.option("--test", is_flag=True, help="Send another test.")
@click.option("--remove", is_flag=True, help="Delete the address, and what waits to be sent.")
@p.json_option
def notify(urls: tuple[str, ...], test: bool, remove: bool, as_json: bool) -> None:
    """Store the address at which you are told of your work, and send a test.

    You are told when a job with --notify ends, when your work is restarted or a promise to you is
    at risk, and when a booking of yours moves, begins or idles. Without a URL, this shows how
    sending has gone.

    The URL is one of Apprise's: see https://appriseit.com/services/. It is a secret, and a command
    line shows in `ps` and in your history. Give - to be asked for it, or to pipe it in.

    \b
    Examples:
      headway notify -
      headway notify ntfys://ntfy.sh/a-topic-nobody-guesses
      headway notify 'mailto://localhost?from=headway@lab.example&to=ann@lab.example'
      headway notify --test
    """
    if len(urls) > 1:
        raise BadInputError("Give one URL, and put it in quotes.")
    if len([given for given in (urls, test, remove) if given]) > 1:
        raise BadInputError("Give only one of a URL, --test and --remove.")
    notifications = Client().notify
    if urls:
        info = notifications.set(_read_url() if urls[0] == "-" else urls[0])
        say(f"The address is stored, and a test was sent by {plain(info.service or '')}.")
    elif test:
        info = notifications.test()
        say(f"A test was sent by {plain(info.service or '')}.")
    elif remove:
        info = notifications.remove()
        say("You now have no address, and are sent nothing.")
    else:
        info = notifications.show()
        if not as_json:
            print_lines(_lines(info))
    if as_json:
        print_json(info)


def _read_url() -> str:
    if not sys.stdin:
        raise BadInputError("Standard input is closed. Give the URL there, or in place of -.")
    if sys.stdin.isatty():
        return str(click.prompt("URL", hide_input=True, err=True)).strip()
    typed = sys.stdin.buffer.read(_MAX_INPUT_BYTES)
    return decode(typed, "standard input", remedy="Give only the URL, in UTF-8.").strip()


def _lines(info: AddressInfo) -> Iterator[str]:
    if info.service is None:
        yield f"{info.user} has no address. Store one with `headway notify URL`."
        return
    yield f"{info.user} is told by {plain(info.service)}"
    yield from fields(Sent=local_time(info.last_sent, full=True))
    if info.problem:
        yield from fields(
            Failed=f"{local_time(info.last_failed, full=True)}. {plain(info.problem)}"
        )
    if info.waiting:
        yield from fields(Waiting=plural(info.waiting, "message"))
    if info.dropped:
        yield from fields(Dropped=f"{plural(info.dropped, 'message')}, after a day of failures")
