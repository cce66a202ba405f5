"""Clients, their keys, and their projects."""

from datetime import UTC, datetime
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AwareDatetime, ConfigDict, Field, model_validator

from .base import Json, Model, Priority, Usd, sparse
from .ids import Id
from .settings import Duration

KeyRole: TypeAlias = Literal["submit", "read", "approve", "admin"]
_Pattern: TypeAlias = Annotated[str, Field(min_length=1, max_length=200)]


class NewClient(Model):
    """The body of `POST /v1/clients`."""

    model_config = ConfigDict(extra="forbid")

    name: Id


class ClientChange(Model):
    """The body of `PATCH /v1/clients/{name}`."""

    model_config = ConfigDict(extra="forbid")

    enabled: bool


class ClientView(Model):
    """A client, which owns tasks, keys and a budget."""

    name: str
    enabled: bool = True
    """Otherwise its keys don't work, and it gets no new task."""
    created_at: datetime | None = None
    """None for `default`."""
    removed_at: datetime | None = sparse(None)


class NewKey(Model):
    """The body of `POST /v1/keys`."""

    model_config = ConfigDict(extra="forbid")

    name: Id
    """Who or what holds it."""
    roles: Annotated[tuple[KeyRole, ...], Field(max_length=4)] = ("submit", "read")
    """`admin` includes the others."""
    priority: Priority = "foreground"
    """The highest that its tasks, schedules, model calls and new keys get."""
    client: Id | None = None
    """By default, the client that the caller acts for."""
    service: bool = False
    """It belongs to no client, and acts for any."""
    allow_spending: bool = False
    """It may approve spending on top of its client's budget. A service key always may."""
    models: Annotated[tuple[_Pattern, ...], Field(min_length=1, max_length=100)] | None = None
    """Patterns for the only models that its calls and its tasks may use."""
    monthly_budget_usd: Annotated[Usd, Field(ge=0, le=1e300)] | None = None
    """Its share of its client's budget."""
    requests_per_minute: Annotated[int, Field(ge=1, le=10**6)] | None = None
    """It counts the requests that start work: calls, tasks, actions, forks and schedules."""
    expires_at: AwareDatetime | None = None
    log_call_text: bool = True
    """Otherwise its calls to the model endpoints are logged without their prompts and replies."""

    @property
    def limited(self) -> bool:
        limits = (self.models, self.monthly_budget_usd, self.requests_per_minute, self.expires_at)
        return any(limit is not None for limit in limits)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.roles:
            raise ValueError("a key needs at least one role")
        if self.service and self.client:
            raise ValueError("a service key belongs to no client; give either service or client")
        return self


class KeyView(NewKey):
    """A key, without its token."""

    model_config = ConfigDict(extra="ignore")

    id: str
    created_at: datetime
    created_by: str
    rotated_at: datetime | None = None
    revoked_at: datetime | None = None

    @property
    def works(self) -> bool:
        """It is not revoked, and has not expired."""
        has_expired = self.expires_at is not None and self.expires_at <= datetime.now(UTC)
        return not (self.revoked_at or has_expired)


class KeyRotation(Model):
    """The body of `POST /v1/keys/{id}/rotate`."""

    model_config = ConfigDict(extra="forbid")

    grace: Duration | None = None
    """How long the old token goes on working. By default it stops at once."""


class IssuedKey(KeyView):
    """A new key."""

    token: str = Field(repr=False)
    """Only its hash is kept, so it is never shown again."""


class SignInLink(Model):
    """Signs one browser in to the pages, with the rights of whoever asked for it."""

    path: str = Field(repr=False)
    """What follows the gateway's address."""
    expires_at: datetime


class ProjectView(Model):
    """A project that tasks can name."""

    name: str
    source: Literal["config", "api"]
    table: Json | None = None
    """Its keys, as in `[projects.NAME]`. Only the admin token is shown them."""


class Pruning(Model):
    """The body of `POST /v1/projects/{name}/prune`."""

    model_config = ConfigDict(extra="forbid")

    older_than: Duration = "30d"
    dry_run: bool = False


class ResultBranch(Model):
    """A branch that a task has made in a project's mirror."""

    name: str
    commit: str
    committed_at: datetime
