"""Authorities, certificates and NATS identities that a test makes for itself."""

import base64
import binascii
import ipaddress
import json
import os
from datetime import UTC, datetime, timedelta

import nkeys
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    def __init__(self, folder, name):
        self._folder, self._name = folder, name
        self._key = ec.generate_private_key(ec.SECP256R1())
        signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.cert = self._sign(name, self._key, x509.BasicConstraints(True, None), signs)

    def issue(self, name):
        """The files of a certificate for 127.0.0.1, and of its key."""
        key, file = ec.generate_private_key(ec.SECP256R1()), self._folder / f"{name}.key"
        form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        file.write_bytes(key.private_bytes(serialization.Encoding.PEM, *form))
        file.chmod(0o600)
        loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
        return self._sign(name, key, x509.SubjectAlternativeName([loopback])), file

    def _sign(self, name, key, *extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in (self._name, name))
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(
            issuer, subject, key.public_key(), serial, now - day, now + day
        )
        for extension in extensions:
            draft = draft.add_extension(extension, critical=True)
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            draft = draft.add_extension(identifier, critical=False)
        signed, file = draft.sign(self._key, hashes.SHA256()), self._folder / f"{name}.crt"
        file.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        return file


class Identity:
    """An NKey of an operator, an account or a user: "O", "A" or "U"."""

    def __init__(self, kind):
        letter = ord(kind) - ord("A")
        raw = bytes([ord("S") - ord("A") << 3 | letter >> 2, (letter & 3) << 6]) + os.urandom(32)
        raw += binascii.crc_hqx(raw, 0).to_bytes(2, "little")
        self.seed = base64.b32encode(raw).decode().rstrip("=")
        self._pair = nkeys.from_seed(bytearray(self.seed.encode()))
        self.public = self._pair.public_key.decode()

    def vouch_for(self, other, **claims):
        """A JWT."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iss": self.public, "sub": other.public, "iat": 1, "nats": claims | {"version": 2}}
        signed = b".".join(_encoded(json.dumps(part).encode()) for part in (header, body))
        return (signed + b"." + _encoded(self._pair.sign(signed))).decode()

    def creds(self, jwt):
        parts = {"NATS USER JWT": jwt, "USER NKEY SEED": self.seed}
        return "".join(
            f"-----BEGIN {k}-----\n{v}\n------END {k}------\n\n" for k, v in parts.items()
        )


def _encoded(raw):
    return base64.urlsafe_b64encode(raw).rstrip(b"=")
