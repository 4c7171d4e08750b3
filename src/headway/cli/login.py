"""`login` and `logout`."""

import os
import sys

import click
import msgspec

from headway.cli.authorize import offer_authorization
from headway.cli.output import say
from headway.client.transport import Transport
from headway.model.access import Login, read_login
from headway.model.home import Home, write_private
from headway.model.text import decode
from headway.model.views import ServerInfo


@click.command()
@click.argument("source", metavar="FILE_OR_URL", type=click.Path(readable=False))
def login(source: str) -> None:
    """Send this account's commands to a server on another machine.

    Give the API's address, and your token when asked; it may also come from HEADWAY_TOKEN or from
    standard input. What `user add --json` or `user token --json` printed has both.

    \b
    Examples:
      headway login token.json
      headway login https://gpu1.lab.example:8787
    """
    given = Login(source.rstrip("/"), _token()) if "://" in source else read_login(source)
    home = Home()
    transport = Transport(home, login=given)
    info = transport.call("GET", "/server", ServerInfo)
    home.create()
    try:
        write_private(home.login, msgspec.json.encode(given))
    except OSError as error:
        raise home.unusable(error) from None
    say(f"You are {info.user}, and your commands now go to {given.url}.")
    offer_authorization(transport, info)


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
    typed = decode(sys.stdin.buffer.readline(1000), "standard input", remedy="Give only the token.")
    return typed.strip()
