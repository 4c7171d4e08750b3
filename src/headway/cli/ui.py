"""`ui`: the address of the web page."""

import os
import sys
from contextlib import suppress

import click

from headway.cli import parameters as p
from headway.cli.output import print_json, print_lines, say
from headway.client import remote
from headway.client.transport import Transport
from headway.model.errors import BadInputError, RefusedError
from headway.model.home import Home, write_private
from headway.model.requests import PageRequest
from headway.model.views import PageAddress, ServerInfo


@click.command()
@click.option("--no-open", is_flag=True, help="Only print the address.")
@click.option("--port", type=p.whole_number(0, 65_535), help="[default: 8788, or a free one]")
@click.option("--close", is_flag=True, help="Close the port on loopback, and so end its token.")
@p.json_option
def ui(no_open: bool, port: int | None, close: bool, as_json: bool) -> None:
    """Print the address of the web page, with its token, and open it in a browser.

    Whoever has the address can act as you.

    \b
    Example:
      headway ui --no-open --port 8788    # then, elsewhere: ssh -L 8788:127.0.0.1:8788 THIS_HOST
    """
    home = Home()
    transport = Transport(home)
    if close:
        if port is not None:
            raise BadInputError("--close and --port contradict each other. Give one of them.")
        transport.exchange("DELETE", "/server/page")
        say("The page's port is closed, and its token has ended.")
        return
    server = transport.call("GET", "/server", ServerInfo)
    login = transport.login
    token = login.token if login else remote.local_token(home)
    base = login.url if login else server.cluster.url
    if not token:
        address = transport.call("POST", "/server/page", PageAddress, PageRequest(port))
    elif port is not None:
        raise BadInputError("--port is for the server's owner, on its own machine.")
    elif base:
        address = PageAddress(f"{base}/?token={token}")
        say("Your browser will not know the server's certificate. Its SHA-256 should be:")
        say(token.rpartition(".")[2])
    else:
        raise RefusedError("Users reach the page over TLS, which `headway cluster start` opens.")
    if as_json:
        print_json(address)
    else:
        print_lines([address.url])
    if not no_open:
        _open(home, address.url)


def _open(home: Home, url: str) -> None:
    """Open the address by way of a private file, since anyone can read a browser's arguments."""
    import html
    import webbrowser
    from pathlib import Path

    # Without a desktop, Python would start a text browser in the terminal.
    has_browser = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if has_browser or sys.platform != "linux":
        with suppress(OSError, webbrowser.Error):
            home.create()
            redirect = f'<meta http-equiv="refresh" content="0; url={html.escape(url)}">'
            write_private(home.page, redirect.encode())
            webbrowser.open(Path(home.page).as_uri())
