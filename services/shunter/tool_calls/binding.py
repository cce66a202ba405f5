"""The failure of a call that is no longer the one that was approved."""

from shunter_schemas import Failure

CHANGED = Failure(
    kind="needs_approval",
    code="changed",
    message="Its definition or its target has changed since it was approved, so it was not run.",
)
