"""Who makes a model call."""

from fnmatch import fnmatchcase

from .base import Model, Usd, sparse

TRIGGER_PREFIX = "trigger-"
"""How the name of a trigger begins, as a caller."""


class Principal(Model):
    """The key or the listener that work came from, with the limits that follow the work."""

    name: str
    key: str | None = sparse(None)
    """The key's id."""
    models: tuple[str, ...] | None = sparse(None)
    monthly_budget_usd: Usd | None = sparse(None)
    free_only: bool = sparse(False)

    def may_use(self, *names: str, free: bool) -> bool:
        """Whether it may use the model that has these names."""
        spellings = {each for name in names for each in (name, name.removesuffix(":latest"))}
        listed = (fnmatchcase(name, pattern) for name in spellings for pattern in self.models or ())
        return (self.models is None or any(listed)) and (free or not self.free_only)


class Attribution(Model):
    """Whom a model call is booked to."""

    caller: str | None = None
    """The name of its key or its listener. None for a task from `shunter.submit.<client>`."""
    agent: str | None = None
    project: str | None = None
