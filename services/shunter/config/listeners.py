"""The table of the config file for a port that serves the model endpoints without a token."""

from typing import Annotated, TypeAlias

from pydantic import Field

from shunter_schemas import Id, Priority

from .section import DEFAULT_CLIENT, Section

Port: TypeAlias = Annotated[int, Field(ge=1, le=65535)]
Origin: TypeAlias = Annotated[str, Field(pattern=r"^(\*|[a-z][a-z0-9+.-]*://[^/\s]+)$")]


class ListenerConfig(Section):
    port: Port
    host: str = "127.0.0.1"
    client: Id = DEFAULT_CLIENT
    priority: Priority = "foreground"
    manage: bool = False
