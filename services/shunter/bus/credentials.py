"""Credentials for NATS, and the meaning of a server's refusal."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nats import errors

from shunter.base.errors import SetupError
from shunter.config.servers import Servers

_REFUSED = re.compile(r"(?i)authenticat|password|certificate|ssl|pg_hba|no such file")
_SEED = r"SU[A-Z2-7]{56}"
_CREDS = rf"(?s).*BEGIN NATS USER JWT-+\n\S+\n.*BEGIN USER NKEY SEED-+\n{_SEED}\n.*"


def for_nats(config: Servers) -> dict[str, Any]:
    """Arguments for `nats.connect`. A `tls://` URL alone trusts the system's authorities."""
    urls = config.nats_urls
    found: dict[str, Any] = {"servers": [f"{u.scheme}://{u.netloc.split('@')[-1]}" for u in urls]}
    # nats-py would send what is in a URL without decoding it.
    if known := next((url for url in urls if url.username), None):
        user, password = (unquote(part or "") for part in (known.username, known.password))
        found |= {"user": user, "password": password} if password else {"token": user}
    if creds := config.nats_creds:
        found["user_credentials"] = _holding("nats_creds", creds, _CREDS, "a user's JWT and seed")
    if seed := config.nats_nkey:
        found["nkeys_seed"] = _holding("nats_nkey", seed, rf"\s*{_SEED}\s*", "a user's seed, SU…")
    if config.nats_ca or config.nats_cert:
        with _reading("nats_ca", config.nats_ca):
            found["tls"] = context = ssl.create_default_context(cafile=config.nats_ca)
        if config.nats_cert:
            with _reading("nats_cert and nats_key", config.nats_cert, config.nats_key):
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(config.nats_cert, config.nats_key, password="")
    return found


def is_denial(error: Exception | None) -> bool:
    return "authorization" in str(error).lower()


def nats_refusal(error: Exception | None) -> str | None:
    """The cause and the fix, if waiting won't help."""
    if isinstance(error, ssl.SSLCertVerificationError):
        fix = "Check nats_ca, and the host in nats_url."
        return f"NATS's certificate is not trusted: {error.verify_message.rstrip('.')}. {fix}"
    if isinstance(error, ssl.SSLError) and "ALERT" in str(error):
        return f"NATS refused the TLS handshake: {error.reason}. Check nats_cert and nats_key."
    if isinstance(error, errors.SecureConnWantedError):
        return "NATS offers no TLS. Turn it on there, or use nats:// with no nats_ca or nats_cert."
    if is_denial(error):
        return "NATS refused the credentials. Check those in nats_url, nats_creds or nats_nkey."
    return None


def refusal(server: str, key: str, error: BaseException) -> str | None:
    """The error to show if PostgreSQL or Redis has refused the URL in the config's `key`."""
    if _REFUSED.search(said := str(error)):
        return (
            f"{server} can't be entered: {said.rstrip('.')}. Check the password and TLS in {key}."
        )
    return None


def _holding(key: str, path: Path, pattern: str, what: str) -> str:
    """nats-py reads the file at each connection, and crashes or spins on one that is malformed."""
    with _reading(key, path):
        text = path.read_bytes().decode(errors="replace")
    if not re.fullmatch(pattern, text):
        raise SetupError(f"{key}: {path} must hold {what}, as `nsc` writes it.")
    return str(path)


@contextmanager
def _reading(key: str, *paths: Path | None) -> Iterator[None]:
    names = " and ".join(str(path) for path in paths if path)
    try:
        yield
    except ssl.SSLError as error:
        fix = "It takes PEM, and a key must be its certificate's and have no password."
        raise SetupError(f"{key}: can't use {names}: {error.reason or 'no key'}. {fix}") from None
    except OSError as error:
        raise SetupError(f"{key}: can't read {names}: {error.strerror}.") from None
