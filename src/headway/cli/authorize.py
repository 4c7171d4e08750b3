"""`authorize`, and the offer of it that `login` makes."""

import sys
from contextlib import suppress

import click

from headway.cli.output import message_of, say
from headway.client import authorized_keys
from headway.client.remote import configured_login
from headway.client.transport import Transport
from headway.client.users import Users
from headway.model.errors import BadInputError, HeadwayError, RefusedError
from headway.model.home import Home
from headway.model.names import check_user_name
from headway.model.views import KeyOffer, RevokedKey, ServerInfo, UserInfo


@click.command()
@click.option("--undo", is_flag=True, help="Take the key out, and have the server delete it.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
def authorize(undo: bool, yes: bool) -> None:
    """Let Headway run your jobs under your own account, by a key in ~/.ssh/authorized_keys.

    Run it once, under that account, on a machine that has the same home folder as the server's.
    Run it again on each worker's machine that has another.

    \b
    Examples:
      headway authorize
      headway authorize --undo
    """
    home = Home()
    login = configured_login(home, use_environment=True)
    transport = Transport(home, login=login) if login else None
    if undo:
        _undo(transport)
        return
    if transport is None:
        raise BadInputError(
            "You are not logged in to anyone's server. Use `headway login` first. "
            "A server of your own runs your jobs as you already."
        )
    name = transport.call("GET", "/server", ServerInfo).user
    offer = transport.call("POST", _key_path(name), KeyOffer)
    if not authorized_keys.is_own_account(offer.account):
        raise RefusedError(
            f"The account of {name} is {offer.account}, and this is another. Run it as "
            f"{offer.account}, or have the administrator add you again with --account."
        )
    say(_what_it_grants(offer))
    if not yes and sys.stdin.isatty() and not click.confirm("Allow that?", err=True):
        raise RefusedError("Nothing was changed.")
    _authorize(transport, name, offer)


def offer_authorization(transport: Transport, server: ServerInfo) -> None:
    """Ask a user who cannot run anything yet. Without a terminal, only say how."""
    user = next(each for each in Users(transport).list() if each.name == server.user)
    if user.admin or user.read_only or user.authorized or user.shared_account or server.run_as_user:
        return
    later = f"Before your first job, run `headway authorize` as {user.account}."
    try:
        offer = transport.call("POST", _key_path(user.name), KeyOffer)
    except RefusedError as error:
        say(f"Your jobs cannot run under your own account yet. {message_of(error)}")
        return
    if sys.stdin.isatty() and authorized_keys.is_own_account(offer.account):
        say(_what_it_grants(offer))
        if click.confirm("Allow that now?", err=True):
            _authorize(transport, user.name, offer)
            return
    say(later)


def _what_it_grants(offer: KeyOffer) -> str:
    return (
        f"This adds one key to {authorized_keys.path()}.\n"
        f"With it, Headway can run any command and use any file as {offer.account}, on each "
        "machine that has this home folder.\n"
        f"So can whoever controls the server's account, {offer.server_account}, or one of its "
        "workers.\n"
        "The key works only from the machine itself, and never goes to a borrowed one.\n"
        "`headway authorize --undo` takes it back."
    )


def _key_path(user: str) -> str:
    return f"/users/{check_user_name(user)}/key"


def _authorize(transport: Transport, name: str, offer: KeyOffer) -> None:
    before = authorized_keys.put([authorized_keys.line_for(offer)], offer.comment)
    try:
        transport.call("PUT", _key_path(name), UserInfo)
    except BaseException:
        with suppress(HeadwayError):
            authorized_keys.put(before, offer.comment)
        raise
    say(f"Your jobs now run as {offer.account}.")


def _undo(transport: Transport | None) -> None:
    """Taking the key out needs no server. Without one to name its key, all of Headway's go."""
    comment = None
    if transport:
        try:
            name = transport.call("GET", "/server", ServerInfo).user
            comment = transport.call("DELETE", _key_path(name), RevokedKey).comment
            say("The server has deleted its key to your account.")
        except HeadwayError as error:
            say(f"Warning: The server was not told. {message_of(error)}")
    if authorized_keys.put([], comment):
        whose = "its key" if comment else "every key of Headway's"
        say(f"Took {whose} out of {authorized_keys.path()}.")
    else:
        say(f"There is no such key in {authorized_keys.path()}.")
