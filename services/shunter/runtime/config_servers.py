"""The keys of the config file that say how to reach NATS, PostgreSQL and Redis."""

from typing import Annotated

from pydantic import Field

from .config_base import Section, url


class Servers(Section):
    nats_url: Annotated[str, url("nats", "tls")] | None = None
    postgres_url: Annotated[str, url("postgresql", "postgres")] | None = None
    redis_url: Annotated[str, url("redis", "rediss")] | None = None
    nats_replicas: Annotated[int, Field(ge=1, le=5)] = 1
