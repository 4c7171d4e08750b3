"""`login` and `logout`."""

import os
import sys

import click
import msgspec

from headway.cli.output import say
from headway.client.transport import Transport
from headway.model.access import Login, read_ticket
from headway.model.home import Home, write_private
from headway.model.views import ServerInfo


@click.command()
@click.argument("source", metavar="FILE_OR_URL", type=click.Path(readable=False))
def login(source: str) -> None:
    """Send this account's commands to a server on another machine.

    Give a ticket, or the API's address. With an address, the token comes from HEADWAY_TOKEN or
    from standard input.

    \b
    Examples:
      headway login ticket.json
      headway login https://gpu1.lab.example:8787
    """
    if "://" in source:
        given = Login(source.rstrip("/"), _token())
    else:
        given = Login((ticket := read_ticket(source)).url, ticket.token)
    home = Home()
    info = Transport(home, login=given).call("GET", "/server", ServerInfo)
    home.create()
    try:
        write_private(home.login, msgspec.json.encode(given))
    except OSError as error:
        raise home.unusable(error) from None
    say(f"Your commands now go to the server on {info.host}, at {given.url}.")


@click.command()
def logout() -> None:
    """Forget the server that `login` remembered.

    \b
    Example:
      headway logout
    """
    home = Home()
    try:
        os.unlink(home.login)
    except FileNotFoundError:
        say("You were not logged in.")
    except OSError as error:
        raise home.unusable(error) from None
    else:
        say("Your commands now go to a server on this machine.")


def _token() -> str:
    if token := os.environ.get("HEADWAY_TOKEN"):
        return token.strip()
    if sys.stdin.isatty():
        return str(click.prompt("Token", hide_input=True, err=True)).strip()
    return sys.stdin.buffer.readline(1000).decode("utf-8-sig", errors="replace").strip()


COMMANDS = [login, logout]
