"""Settings, as a task keeps them and as people see them."""

import re
from typing import Annotated, Any, Literal, TypeAlias, get_args

from pydantic import AfterValidator, PositiveInt

from .actions import ActionType
from .base import Model, Priority

Consent: TypeAlias = Literal["given", "refused"]

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d{1,4}(?:\.\d+)?) ?([smhd]) ?"


def seconds_in(duration: str) -> float:
    seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, duration))
    if not (seconds and re.fullmatch(f"(?:{_PART}){{1,4}}", duration)):
        raise ValueError(f'{duration!r} is no duration. Write it as "90s", "1h30m" or "2d"')
    return seconds


def _check_duration(duration: str) -> str:
    seconds_in(duration)
    return duration


Duration: TypeAlias = Annotated[str, AfterValidator(_check_duration)]


class TaskSettings(Model):
    """The settings that a task was admitted with, and keeps."""

    max_goals: PositiveInt = 5
    max_iterations_per_goal: PositiveInt = 30
    language: str = "auto"
    """The language of answers; `auto` is the request's own."""
    require_approval: tuple[ActionType, ...] = get_args(ActionType)
    background_approval_timeout: Duration = "24h"
    review_complex_goals: bool = True
    history_messages: PositiveInt = 20

    def patience(self, priority: Priority) -> float | None:
        """How many seconds an approval may wait. None is for ever."""
        return seconds_in(self.background_approval_timeout) if priority == "background" else None


class Setting(Model):
    """The value that holds in some scope."""

    key: str
    value: Any
    source: Literal["default", "config", "global", "client", "project"]
    global_only: bool
