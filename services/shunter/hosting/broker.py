"""A worker's connection to NATS, in FastStream's terms."""

from faststream.nats import NatsBroker
from faststream.nats.security import (
    NatsCredentials,
    NatsNKey,
    NatsSecurity,
    NatsToken,
    NatsUserPassword,
)

from shunter.bus import connection
from shunter.config.root import Config


def new_broker(config: Config, name: str) -> NatsBroker:
    options = connection.options(config, name)
    tls = options.pop("tls", None)
    security = NatsSecurity(ssl_context=tls)
    if user := options.pop("user", None):
        security = NatsUserPassword(user, options.pop("password"), ssl_context=tls)
    if token := options.pop("token", None):
        security = NatsToken(token, ssl_context=tls)
    if creds := options.pop("user_credentials", None):
        security = NatsCredentials.from_file(creds, ssl_context=tls)
    if seed := options.pop("nkeys_seed", None):
        security = NatsNKey.from_file(seed, ssl_context=tls)
    return NatsBroker(
        **options,
        security=security,
        apply_types=False,
        logger=None,
        graceful_timeout=config.stop_seconds,
    )
