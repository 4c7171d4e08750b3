"""Making a TLS key and its certificate."""

from datetime import UTC, datetime
from typing import NamedTuple

# The clocks of new machines are often wrong, and nobody would be there to renew a certificate.
_VALID_FROM = datetime(2000, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)


class KeyPair(NamedTuple):
    """The texts of two PEM files."""

    certificate: str
    key: str

    def __repr__(self) -> str:
        return "KeyPair(...)"


def certify(name: str, issuer: KeyPair | None = None, can_sign: bool = False) -> KeyPair:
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
