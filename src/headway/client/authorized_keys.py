"""Headway's lines in this account's `~/.ssh/authorized_keys`. All others stay byte for byte."""

import os
import pwd
import re
from collections.abc import Callable
from pathlib import Path

from headway.model.errors import RefusedError
from headway.model.home import write_private
from headway.model.views import KeyOffer

_LOOPBACK = "127.0.0.1,::1"
_PUBLIC_KEY = r"ssh-ed25519 [A-Za-z0-9+/=]+"
_COMMENT = re.escape(KeyOffer.COMMENT_PREFIX) + "[0-9a-f]+"


def path() -> Path:
    """sshd looks in the home folder of the account's entry, whatever `$HOME` says."""
    return Path(_entry().pw_dir, ".ssh", "authorized_keys")


def is_own_account(account: str) -> bool:
    return _entry().pw_name == account


def line_for(offer: KeyOffer) -> bytes:
    """The limits on the key are set here, and nothing that a server sends can lift them."""
    plain = offer.command.isprintable() and "\\" not in offer.command
    if not (plain and re.fullmatch(f"{_PUBLIC_KEY} {_COMMENT}", _key_and_comment(offer))):
        raise RefusedError(
            f"The server's key, or its command {offer.command!r}, cannot be put in {path()}. "
            "The administrator must install Headway at a path of plain text."
        )
    command = offer.command.replace('"', '\\"')
    return f'restrict,from="{_LOOPBACK}",command="{command}" {_key_and_comment(offer)}\n'.encode()


def put(lines: list[bytes], comment: str | None) -> list[bytes]:
    """Put these lines in place of those with a comment, or of all Headway's. Return the old."""
    is_ours = _matcher(comment)
    file = Path(os.path.realpath(path()))
    try:
        present = file.read_bytes().splitlines(keepends=True) if file.exists() else []
        old = [line for line in present if is_ours(line)]
        if old != lines:
            others = b"".join(line for line in present if not is_ours(line))
            if lines and others and not others.endswith(b"\n"):
                others += b"\n"
            file.parent.mkdir(0o700, exist_ok=True)
            write_private(str(file), others + b"".join(lines), durable=True)
    except OSError as error:
        raise RefusedError(f"Cannot change {file}: {error.strerror}. Fix that first.") from None
    return old


def _entry() -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(os.geteuid())
    except KeyError:
        raise RefusedError("This account has no name, so sshd cannot admit anyone to it.") from None


def _key_and_comment(offer: KeyOffer) -> str:
    return f"{offer.public_key} {offer.comment}"


def _matcher(comment: str | None) -> Callable[[bytes], object]:
    ending = re.escape(comment) if comment else _COMMENT
    return re.compile(rf" {_PUBLIC_KEY} {ending}\s*$".encode()).search
