"""The server's keys and the administrator's token. They are made once, and never leave `keys/`.

    api         the API's certificate, which every token names
    scheduler   the Dask scheduler's certificate, which its client in the server has too
    authority   signs the certificate of each ticket, and nothing else

Each is self-signed, and is trusted for what it is, not for a name. The authority has not signed the
scheduler's certificate, so no ticket can pass for that.
"""

import os
import secrets
import shutil
from hashlib import sha256
from pathlib import Path
from ssl import PEM_cert_to_DER_cert

from headway.model.access import new_token
from headway.model.certificates import KeyPair, certify
from headway.model.home import Home

_IN_OLD_TICKETS = ("cluster.pem", "cluster.key", "token")
"""Every ticket of format 1 has a copy of these files. Nothing accepts them any more."""


class Keys:
    def __init__(self, home: Home) -> None:
        self._folder = folder = Path(home.keys)
        self._token = Path(home.token)
        if not folder.exists():
            _make_folder(folder)
        self.api_files = (str(folder / "api.pem"), str(folder / "api.key"))
        self.pin = sha256(PEM_cert_to_DER_cert((folder / "api.pem").read_text())).hexdigest()
        """The SHA-256 of the API's certificate."""
        self.scheduler = self._read_or_make("scheduler")
        self.authority = self._read_or_make("authority")
        if not self._token.exists():
            self.renew_token()
        for name in _IN_OLD_TICKETS:
            if (folder / name).exists():
                (folder / name).unlink()

    def renew_token(self) -> str:
        """Replace the administrator's token, and return the new one."""
        token = new_token(self.pin)
        write_durably(self._token, token)
        return token

    def sign(self, name: str) -> KeyPair:
        """A new key, with a certificate from the authority that cannot sign others."""
        return certify(name, issuer=self.authority)

    def _read_or_make(self, name: str) -> KeyPair:
        stem = self._folder / name
        if not stem.with_suffix(".pem").exists():
            _make_pair(stem)
        return KeyPair(stem.with_suffix(".pem").read_text(), stem.with_suffix(".key").read_text())


def write_durably(path: Path, text: str) -> None:
    """Replace a private file, whole or not at all, so that it outlasts a loss of power."""
    temporary = path.with_name(f"{path.name}.new")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    """The folder appears with the API's keys in it, or not at all."""
    temporary = folder.with_suffix(".new")
    shutil.rmtree(temporary, ignore_errors=True)
    temporary.mkdir(0o700)
    _make_pair(temporary / "api")
    temporary.rename(folder)


def _make_pair(stem: Path) -> None:
    """The certificate is written last, so one that exists has its key."""
    name = f"Headway {stem.name} {secrets.token_hex(4)}"
    pair = certify(name, can_sign=stem.name == "authority")
    write_durably(stem.with_suffix(".key"), pair.key)
    write_durably(stem.with_suffix(".pem"), pair.certificate)
