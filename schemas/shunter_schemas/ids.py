"""Names that users choose. They become tokens of NATS subjects, so their alphabet is narrow."""

import re
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, WithJsonSchema

from .limits import MAX_ID_LENGTH

_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]*"


def check_id(value: str) -> str:
    """Return `value` if it is a valid id; raise ValueError, naming the rule, if not."""
    if len(value) > MAX_ID_LENGTH:
        raise ValueError(f"an id has at most {MAX_ID_LENGTH} characters, not {len(value)}")
    if not re.fullmatch(_PATTERN, value):
        raise ValueError(
            f"{value!r} is not a valid id: use ASCII letters, digits, '-' and '_', "
            "and start with a letter or a digit"
        )
    return value


def _check_scope(value: str) -> str:
    check_id(value.removeprefix("_"))
    return value


Id: TypeAlias = Annotated[
    str,
    AfterValidator(check_id),
    WithJsonSchema({"type": "string", "pattern": f"^{_PATTERN}$", "maxLength": MAX_ID_LENGTH}),
]
Scope: TypeAlias = Annotated[str, AfterValidator(_check_scope)]
"""A task's id; or, with "_" before it, the name of something that belongs to no task."""
