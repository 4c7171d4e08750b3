"""The cluster's two certificates and its owner's token. They are made once, and kept in `keys/`.

One certificate opens the Dask scheduler, and every worker has it. The API has another, whose key
never leaves the server. Each is its own authority, and is trusted for what it is, not for a name.
"""

import os
import secrets
import shutil
from datetime import UTC, datetime
from pathlib import Path

from headway.model.access import new_token
from headway.model.home import Home

# The clocks of new machines are often wrong, and nobody would be there to renew a certificate.
_VALID_FROM = datetime(2000, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)


class Keys:
    def __init__(self, home: Home) -> None:
        self._folder = Path(home.keys)
        if not self._folder.exists():
            _make(self._folder)
        self.certificate = (self._folder / "cluster.pem").read_text()
        self.key = (self._folder / "cluster.key").read_text()
        self.token = Path(home.token).read_text()
        self.api_files = (str(self._folder / "api.pem"), str(self._folder / "api.key"))


def _make(folder: Path) -> None:
    """Make the keys. Their folder appears whole or not at all."""
    temporary = folder.with_suffix(".new")
    shutil.rmtree(temporary, ignore_errors=True)
    temporary.mkdir(0o700)
    _certify(temporary / "cluster")
    pin = _certify(temporary / "api")
    _write(temporary / "token", new_token(pin).encode())
    temporary.rename(folder)


def _certify(stem: Path) -> str:
    """Write a key and its certificate, and return the certificate's SHA-256."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    common_name = f"Headway {stem.name} {secrets.token_hex(4)}"
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    certificate = (
        x509.CertificateBuilder(
            issuer_name=name,
            subject_name=name,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=_VALID_FROM,
            not_valid_after=_VALID_UNTIL,
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("headway")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    _write(stem.with_suffix(".key"), private)
    _write(stem.with_suffix(".pem"), certificate.public_bytes(Encoding.PEM))
    return certificate.fingerprint(hashes.SHA256()).hex()


def _write(path: Path, data: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
