"""The keys of the config file that say how to reach NATS, PostgreSQL and Redis."""

from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, Field, model_validator

from .section import FolderPath, Section, url

NATS_FILES = ("nats_creds", "nats_nkey", "nats_ca", "nats_cert", "nats_key")

OLDEST_NATS = (2, 12)  # The first with scheduled messages.


def _split(urls: str) -> list[SplitResult]:
    each = (url.strip() for url in urls.split(","))
    return [urlsplit(url if "://" in url else f"nats://{url}") for url in each]


def _readable(urls: str) -> str:
    with suppress(ValueError):  # Its message would quote the password.
        if all(url.hostname and url.port != 0 for url in _split(urls)):
            return urls
    raise ValueError("a host or a port can't be read. Percent-encode / ? # , [ ] in a password.")


class Servers(Section):
    """A password or a token goes in its URL, as does TLS to PostgreSQL and Redis."""

    nats_url: Annotated[str, url("nats", "tls"), AfterValidator(_readable)] | None = None
    postgres_url: Annotated[str, url("postgresql", "postgres")] | None = None
    redis_url: Annotated[str, url("redis", "rediss")] | None = None
    nats_replicas: Annotated[int, Field(ge=1, le=5)] = 1
    nats_creds: FolderPath | None = None
    nats_nkey: FolderPath | None = None
    nats_ca: FolderPath | None = None
    nats_cert: FolderPath | None = None
    nats_key: FolderPath | None = None

    @property
    def nats_urls(self) -> list[SplitResult]:
        return _split(self.nats_url) if self.nats_url else []

    @model_validator(mode="after")
    def _check_nats(self) -> Self:
        if self.nats_url is None and (keys := [key for key in NATS_FILES if getattr(self, key)]):
            raise ValueError(f"{keys[0]}: it is for a NATS server of your own. Set nats_url.")
        if self.nats_key and not self.nats_cert:
            raise ValueError("nats_key: it is the key of a client certificate. Set nats_cert.")
        ways = {
            "the user or token in nats_url": "@" in (self.nats_url or ""),
            "nats_creds": self.nats_creds,
            "nats_nkey": self.nats_nkey,
        }
        if len(given := [way for way, value in ways.items() if value]) > 1:
            raise ValueError(f"{given[1]}: NATS takes one credential. Remove it, or {given[0]}.")
        return self
