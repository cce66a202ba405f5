"""The table of the config file for notifications, which Apprise sends."""

from typing import Literal, Self, TypeAlias, get_args

from pydantic import Field, model_validator

from shunter_schemas import Id

from .section import Section, VariableName, secret_in

Occasion: TypeAlias = Literal["requests", "tasks", "batches"]


class Recipient(Section):
    urls: tuple[str, ...] = Field((), repr=False)
    urls_env: VariableName | None = None
    """A variable with more of them, between spaces, as most have a token in them."""
    events: tuple[Occasion, ...] = get_args(Occasion)
    include_text: bool = False

    @property
    def has_urls(self) -> bool:
        return bool(self.urls or self.urls_env)

    @property
    def all_urls(self) -> tuple[str, ...]:
        return (*self.urls, *(secret_in(self.urls_env) or "").split())


class Notify(Recipient):
    per_client: dict[Id, Recipient] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(each.has_urls for each in self.per_client.values() or [self]):
            raise ValueError('set urls, such as ["ntfys://ntfy.example/shunter"], or urls_env')
        return self

    @property
    def recipients(self) -> dict[str | None, Recipient]:
        """By their client. The one for None hears of all clients."""
        own: dict[str | None, Recipient] = {None: self} if self.has_urls else {}
        return own | self.per_client
