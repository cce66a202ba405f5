"""Golden tasks: what to ask, and what must come of it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, ValidationError, field_validator, model_validator

from shunter.base.errors import SetupError, suggest
from shunter.base.parsing import cause_of
from shunter.base.text import dollars
from shunter.config.loading import read_toml
from shunter.config.section import Dollars, Section
from shunter_schemas import (
    ApprovalRequested,
    Envelope,
    Id,
    Model,
    TaskView,
    ToolAction,
    ToolRequested,
    Usd,
)

_Text = Annotated[str, Field(pattern=r"\S")]


class Golden(Section):
    name: _Text
    text: _Text
    project: Id | None = None
    context: str | None = None
    max_seconds: PositiveFloat = 600
    """It is cancelled after this long."""

    state: Literal["completed", "failed"] = "completed"
    contains: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    matches: re.Pattern[str] | None = None
    calls: tuple[str, ...] = ()
    never_calls: tuple[str, ...] = ()
    max_cost_usd: Dollars | None = None

    @field_validator("contains", "lacks", "calls", "never_calls", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    def misses(self, task: TaskView, events: Sequence[Envelope]) -> Iterator[str]:
        """A sentence for each expectation that the task did not meet."""
        if task.state == "cancelled":
            yield f"It took over {self.max_seconds:g} s."
        elif task.state != self.state:
            yield f"It {task.state}. {task.error or ''}".strip()
        answer, tools = task.answer or "", set(_tools_wanted(events))
        said = answer.casefold()
        yield from (f"The answer lacks {s!r}." for s in self.contains if s.casefold() not in said)
        yield from (f"The answer has {s!r}." for s in self.lacks if s.casefold() in said)
        if self.matches and not self.matches.search(answer):
            yield f"The answer doesn't match {self.matches.pattern}."
        yield from (f"It didn't call {tool}." for tool in self.calls if tool not in tools)
        yield from (f"It called {tool}." for tool in self.never_calls if tool in tools)
        if (limit := self.max_cost_usd) is not None:
            if task.cost_usd is None:
                yield "Its cost is unknown."
            elif task.cost_usd > limit:
                yield f"It cost {dollars(task.cost_usd)}."


class Result(Model):
    name: str
    passed: bool
    misses: tuple[str, ...]
    answer: str | None
    seconds: float
    cost_usd: Usd | None


class _File(Section):
    tasks: Annotated[tuple[Golden, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [task.name for task in self.tasks]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f'two tasks have the name "{name}"')
        return self


def read_goldens(path: Path) -> tuple[Golden, ...]:
    try:
        return _File.model_validate(read_toml(path, "the golden tasks")).tasks
    except ValidationError as error:
        problem = error.errors()[0]
        key = [f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]]
        cause = cause_of(problem)
        if problem["type"] == "extra_forbidden":
            cause = f"unknown key. {suggest(key[-1][1:], Golden.model_fields)}"
        elif problem["loc"] == ("tasks",):
            cause = "write each task under a line [[tasks]]."
        raise SetupError(": ".join(filter(None, [str(path), "".join(key)[1:], cause]))) from None


def _tools_wanted(events: Sequence[Envelope]) -> Iterator[str]:
    """A call that was declined counts too."""
    for event in (envelope.data for envelope in events):
        if isinstance(event, ToolRequested):
            yield event.tool
        elif isinstance(event, ApprovalRequested):
            action = event.proposed.action
            if isinstance(action, ToolAction):
                yield action.tool.name
