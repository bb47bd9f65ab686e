"""A private certificate authority, and what it signs, as PEM files."""

from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from tests.services.process import HOST

KEY_PASSWORD = "key-s3cret"


class Certificates:
    """`server` and `client` hold a key and then its certificate. The server's is good for `HOST` alone."""

    def __init__(self, folder: Path) -> None:
        authority = trustme.CA()

        def write(name: str, data: bytes) -> Path:
            (folder / name).write_bytes(data)
            return folder / name

        server, client = authority.issue_cert(HOST), authority.issue_cert("client.example")
        self.authority = write("ca.pem", authority.cert_pem.bytes())
        self.other_authority = write("other-ca.pem", trustme.CA().cert_pem.bytes())
        self.server = write("server.pem", _key(server) + server.cert_chain_pems[0].bytes())
        self.client = write("client.pem", _key(client) + client.cert_chain_pems[0].bytes())
        self.client_certificate = write("client.crt", client.cert_chain_pems[0].bytes())
        self.client_locked_key = write("client.key", _key(client, KEY_PASSWORD))


def _key(issued: trustme.LeafCert, password: str = "") -> bytes:
    """Return a key in PKCS 8, the only form that Java reads."""
    lock = serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
