"""The tables of the config file for webhooks: the triggers that come in, and those that go out."""

import base64
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, field_validator, model_validator

from shunter.base.event_types import types_like
from shunter_schemas import ApprovalNoted, ApprovalRequested, Id
from shunter_schemas.settings import Duration

from .section import DEFAULT_CLIENT, Dollars, HttpUrl, Section, VariableName, secret_in

_BASE64 = "whsec_"
_AS_LIST = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
_Names: TypeAlias = Annotated[tuple[str, ...], _AS_LIST, Field(min_length=1)]
Wanted: TypeAlias = Annotated[tuple[str | bool | int, ...], _AS_LIST, Field(min_length=1)]


class Signed(Section):
    secret_env: VariableName | None = None

    @property
    def secret(self) -> str:
        return secret_in(self.secret_env) or ""

    @property
    def key(self) -> bytes:
        """The secret as Standard Webhooks reads it. One without their prefix is the key itself."""
        if self.secret.startswith(_BASE64):
            return base64.b64decode(self.secret.removeprefix(_BASE64) + "==")
        return self.secret.encode()

    def problem(self, place: str) -> str | None:
        if not self.secret:
            return f"{place} is signed with {self.secret_env}, which is not set. Set it."
        try:
            if self.key:
                return None
        except ValueError:
            pass
        return f"{self.secret_env} must hold base64 after {_BASE64}."


class Trigger(Signed):
    kind: Literal["github", "gitlab", "jira", "standard"]
    secret_env: VariableName
    text: Annotated[str, Field(pattern=r"\S")]
    events: _Names | None = None
    filter: dict[str, Wanted] = Field(default_factory=dict)
    exclude: dict[str, Wanted] = Field(default_factory=dict)
    contains: dict[str, Wanted] = Field(default_factory=dict)
    client: Id = DEFAULT_CLIENT
    project: Id | None = None
    metadata: dict[str, str] = Field(default_factory=dict)
    deadline: Duration | None = None
    max_cost_usd: Dollars | None = None

    @field_validator("filter", "exclude", "contains", mode="before")
    @classmethod
    def _as_paths(cls, table: Any) -> Any:
        """TOML reads `issue.state = "open"` as a table in a table."""
        if not isinstance(table, dict):
            return table
        paths: dict[str, Any] = {}
        for key, value in table.items():
            inner = cls._as_paths(value) if isinstance(value, dict) else {"": value}
            paths |= {f"{key}.{rest}".rstrip("."): wanted for rest, wanted in inner.items()}
        return paths


class Receiver(Signed):
    url: HttpUrl | None = None
    events: _Names = (ApprovalRequested.type, ApprovalNoted.type)

    @field_validator("events")
    @classmethod
    def _check_events(cls, events: tuple[str, ...]) -> tuple[str, ...]:
        types_like(events)
        return events


class ClientWebhook(Receiver):
    url: HttpUrl
    secret_env: VariableName


class Webhook(Receiver):
    per_client: dict[Id, ClientWebhook] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.url) != bool(self.secret_env) or not (self.url or self.per_client):
            raise ValueError("set both url and secret_env")
        return self

    @property
    def receivers(self) -> dict[str | None, Receiver]:
        """By their client. The one for None hears of all clients."""
        own: dict[str | None, Receiver] = {None: self} if self.url else {}
        return own | self.per_client
