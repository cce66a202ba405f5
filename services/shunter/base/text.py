"""Text: made safe to store when it comes from outside, and fit to read when it goes out."""

import json
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import takewhile
from operator import eq
from typing import Any

from shunter_schemas.actions import Spender
from shunter_schemas.limits import MAX_JSON_DEPTH

_TOO_DEEP = f"it is nested deeper than the limit of {MAX_JSON_DEPTH} levels"


def sanitise(text: str) -> str:
    """Join the halves of surrogate pairs, and replace any half that is alone."""
    if text.isascii():  # Python knows this without reading it, which counts for an image's data.
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def storable(text: str) -> str:
    """PostgreSQL's text can't hold NUL, so it shows as ␀."""
    return text.replace("\0", "␀")


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def both_ends(text: str, length: int) -> str:
    """Shortened in its middle, as an error's cause is often at its end."""
    half = (length - 3) // 2
    return text if len(text) <= length else f"{text[:half]} … {text[-half:]}"


def compact(value: Any) -> str:
    """As JSON, in as few tokens as may be."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else compact(value)


def dollars(amount: Decimal) -> str:
    return (
        f"${amount:.2f}"
        if amount >= Decimal("0.1") or not amount
        else f"${Decimal(f'{amount:.2g}'):f}"
    )


def may_cost(spender: Spender, name: str, cost: Decimal) -> str:
    what = "A job for agent" if spender == "job" else "A call to model"
    return f'{what} "{name}" may cost {dollars(cost)}'


def parse_json(document: str | bytes) -> Any:
    """The value, with its strings sanitised. Raises ValueError if it is malformed or too deep."""
    try:
        return _sanitised(
            json.loads(document, parse_constant=_finite, parse_float=_finite), depth=1
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:40]} is not a JSON value that can be stored")
    return value


def _sanitised(value: Any, depth: int) -> Any:
    match value:
        case str():
            return sanitise(value)
        case list() | dict() if depth > MAX_JSON_DEPTH:
            raise ValueError(_TOO_DEEP)
        case list():
            return [_sanitised(item, depth + 1) for item in value]
        case dict():
            return {sanitise(key): _sanitised(item, depth + 1) for key, item in value.items()}
    return value


def words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def sentence(phrase: str) -> str:
    return phrase[:1].upper() + phrase[1:]


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """The number of lines with which both begin."""
    return sum(takewhile(bool, map(eq, one, other)))
