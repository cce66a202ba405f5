"""Checks a batch's file, and puts its lines in the order that is quickest to run."""

import zlib
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import IO, Annotated, NamedTuple

from pydantic import Field
from pydantic_core import to_json

from shunter.base.digests import digest
from shunter.base.errors import Refused
from shunter.base.parsing import parse_as
from shunter.base.text import parse_json
from shunter_schemas import BadLine, BatchEndpoint, Json, Model
from shunter_schemas.limits import MAX_BATCH_LINES

_MOST_FAULTS = 100
_EXAMPLE = '{"custom_id": "1", "body": {"model": "NAME", "messages": […]}}'
_PROMPT_FIELDS = ("tools", "instructions", "messages", "prompt", "input")
"""The parts of a prompt, in the order in which a model reads them."""


class _Body(Model):
    model: Annotated[str, Field(min_length=1, max_length=350)]


class _Line(Model):
    custom_id: Annotated[str, Field(min_length=1, max_length=512)] | int
    url: BatchEndpoint | None = None
    body: _Body


class Line(NamedTuple):
    number: int
    custom_id: str | int
    url: str
    body: Json


@dataclass
class Plan:
    """It holds no text, so its size is some bytes for each line."""

    order: dict[str, "array[int]"] = field(default_factory=dict)
    """For each model, the numbers of its lines. Those that begin alike are neighbours."""
    offsets: "array[int]" = field(default_factory=lambda: array("Q", [0]))
    """The place in the file at which each line ends."""
    faults: list[BadLine] = field(default_factory=list)

    @property
    def total(self) -> int:
        return sum(map(len, self.order.values()))

    def line(self, file: IO[bytes], number: int, endpoint: str) -> Line:
        start, end = self.offsets[number - 1], self.offsets[number]
        file.seek(start)
        given = parse_json(file.read(end - start))
        return Line(number, given["custom_id"], given.get("url") or endpoint, given["body"])


def plan_of(file: IO[bytes]) -> Plan:
    plan, first_with_id = Plan(), dict[str, int]()
    keys: dict[str, list[bytes]] = defaultdict(list)
    file.seek(0)
    for number, text in enumerate(file, 1):
        if number > 2 * MAX_BATCH_LINES or len(first_with_id) > MAX_BATCH_LINES:
            break
        plan.offsets.append(plan.offsets[-1] + len(text))
        if not text.strip():
            continue
        try:
            given = parse_json(text)
            line = parse_as(_Line, given, _EXAMPLE)
        except ValueError as error:
            plan.faults.append(_fault("invalid_json_line", number, f"It is no JSON: {error}."))
        except Refused as error:
            plan.faults.append(_fault("invalid_request", number, str(error)))
        else:
            if (first := first_with_id.setdefault(digest(line.custom_id), number)) != number:
                cause = f"Line {first} has the same custom_id."
                plan.faults.append(_fault("duplicate_custom_id", number, cause))
            keys[line.body.model].append(_prefix_key(given["body"]) + number.to_bytes(4))
        if len(plan.faults) == _MOST_FAULTS:
            return plan
    if len(first_with_id) > MAX_BATCH_LINES or file.read(1):
        message = f"The file has over {MAX_BATCH_LINES:,} lines. Split it."
        plan.faults.append(BadLine(code="too_many_tasks", message=message))
    elif not (keys or plan.faults):
        plan.faults.append(BadLine(code="empty_file", message="The file has no lines."))
    for model, own in keys.items():
        plan.order[model] = array("I", (int.from_bytes(key[-4:]) for key in sorted(own)))
    return plan


def _fault(code: str, number: int, cause: str) -> BadLine:
    return BadLine(code=code, line=number, message=f"Line {number}: {cause}")


def _prefix_key(body: Json) -> bytes:
    """A short hash of each of the prompt's blocks, which grow by a quarter from one to the next.

    Prompts that begin alike have keys that begin alike, so sorting brings them together.
    """
    prompt = b"".join(to_json(body[name]) for name in _PROMPT_FIELDS if name in body)
    key, start, end = bytearray(), 0, 64
    while start < len(prompt):
        key += (zlib.crc32(prompt[start:end]) & 0xFFFF).to_bytes(2)
        start, end = end, end + max(end // 4, 64)
    return bytes(key)
