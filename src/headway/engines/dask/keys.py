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
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from ssl import PEM_cert_to_DER_cert
from typing import NamedTuple

from headway.model.access import new_token
from headway.model.home import Home

# The clocks of new machines are often wrong, and nobody would be there to renew a certificate.
_VALID_FROM = datetime(2000, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)
_IN_OLD_TICKETS = ("cluster.pem", "cluster.key", "token")
"""Every ticket of format 1 has a copy of these files. Nothing accepts them any more."""


class KeyPair(NamedTuple):
    """The texts of two PEM files."""

    certificate: str
    key: str

    def __repr__(self) -> str:
        return "KeyPair(...)"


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
        return _certify(name, issuer=self.authority)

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
    pair = _certify(name, can_sign=stem.name == "authority")
    write_durably(stem.with_suffix(".key"), pair.key)
    write_durably(stem.with_suffix(".pem"), pair.certificate)


def _certify(name: str, issuer: KeyPair | None = None, can_sign: bool = False) -> KeyPair:
    """A new key and its certificate. Without an issuer, that is self-signed."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, signing_key = subject, key
    if issuer:
        issuer_name = x509.load_pem_x509_certificate(issuer.certificate.encode()).subject
        loaded = serialization.load_pem_private_key(issuer.key.encode(), password=None)
        assert isinstance(loaded, ec.EllipticCurvePrivateKey)
        signing_key = loaded
    constraints = x509.BasicConstraints(ca=can_sign, path_length=0 if can_sign else None)
    certificate = (
        x509.CertificateBuilder(
            issuer_name=issuer_name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=_VALID_FROM,
            not_valid_after=_VALID_UNTIL,
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("headway")]), critical=False)
        .add_extension(constraints, critical=True)
        .sign(signing_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return KeyPair(certificate.public_bytes(pem).decode(), private.decode())
