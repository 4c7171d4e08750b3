"""Credentials that expire when a test wants them to. Nobody would accept them."""

import base64
import json
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def proxy(*expiries):
    """As a proxy's file has them: its certificate, its key, and the rest of the chain."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    first, *rest = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, datetime(2000, 1, 1), datetime.fromtimestamp(end, UTC)
        )
        .sign(key, hashes.SHA256())
        .public_bytes(Encoding.PEM)
        for end in expiries
    )
    return b"".join(
        [first, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), *rest]
    )


def token(**claims):
    return b"e30.%s.c2lnbmVk\n" % base64.urlsafe_b64encode(json.dumps(claims).encode()).rstrip(b"=")
