"""Prompts: Markdown files with `{{ name }}` placeholders."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Self

from pydantic import BaseModel

from shunter.base.errors import SetupError, suggest
from shunter_schemas import Artifact, Fork, GoalOutcome, Image, Message, ReplySchema, Role, Task
from shunter_schemas.attachments import IMAGE_SCHEME, image_type

from . import templates

VARIABLES: Mapping[str, frozenset[str]] = {
    name: frozenset(variables.split())
    for name, variables in {
        "triage": "",
        "follow_up": "",
        "triage_tools": "tools",
        "answer": "language",
        "decompose": "max_goals",
        "choose_role": "roles",
        "decompose_again": "problems",
        "conclude": "language",
        "outcomes": "request outcomes",
        "goal": "request goal inputs project",
        "simpler": "failure",
        "already_done": "deeds",
        "plan": "tools",
        "act": "language",
        "steps": "steps",
        "found": "results",
        "steer": "messages",
        "verify_failed": "failure",
        "still_failing": "progress",
        "no_edit": "",
        "review": "",
        "evidence": "calls result",
        "rework": "findings",
        "command": "language",
        "request": "context request",
        "choose_tool": "tools",
        "must_choose_tool": "tools",
        "repair": "problem",
        "coding_agents": "agents",
        "coding_job": "instructions files check",
        "coding_baseline": "output",
        "coding_retry": "failure",
        "summarise": "words",
        "state": "state",
        "state_changes": "changes",
        "state_removed": "keys",
        "reply_schema": "schema",
        "reply_once": "schema",
        "reply_in_words": "",
        "rejected": "reason",
        "untrusted": "",
    }.items()
}
"""Every prompt, and the variables that it may use."""

_OF_EFFECTS = {
    "untrusted",
    "choose_tool",
    "must_choose_tool",
    "repair",
    "coding_job",
    "coding_baseline",
    "coding_retry",
}
"""No lane's decision writes these, so they are the same in every fork."""


class Prompts:
    """The template of each prompt, and the roles."""

    def __init__(self, texts: Mapping[str, str], roles: Mapping[str, Role]) -> None:
        self._texts = dict(texts)
        self.roles = roles

    def for_fork(self, fork: Fork | None) -> Self:
        return self.edited(fork.prompts) if fork else self

    def edited(self, texts: Mapping[str, str]) -> Self:
        """These prompts, with a fork's own in place of some."""
        editable = [name for name in VARIABLES if name not in _OF_EFFECTS]
        for name, text in texts.items():
            if name not in editable:
                fix = suggest(name, editable)
                raise SetupError(f'prompts: a fork can\'t have a prompt "{name[:80]}". {fix}')
            templates.check_placeholders(f"prompts.{name}", text, VARIABLES[name])
        return type(self)(self._texts | dict(texts), self.roles)

    def text(self, name: str, **values: object) -> str:
        return templates.fill(self._texts[name], values)

    def messages(self, name: str, **values: object) -> tuple[Message, ...]:
        """The prompt as a system message, followed by its example turns."""
        return templates.filled(templates.turns(self._texts[name]), values)


def extended(messages: tuple[Message, ...], text: str) -> tuple[Message, ...]:
    """A prompt's messages, with more text at the end of its system message."""
    system, *examples = messages
    return (Message(role="system", content=f"{system.content}\n\n{text}".strip()), *examples)


def user_turns(task: Task, text: str) -> tuple[Message, ...]:
    """The conversation so far, the task's context, then `text` as the user's message."""
    earlier = (*recalled(task.history.summary), *task.history.messages) if task.history else ()
    return (*earlier, *own_turns(task, text))


def recalled(summary: str, *, in_goal: bool = False) -> tuple[Message, ...]:
    """A summary as two messages, since some models insist that the speakers alternate."""
    if not summary:
        return ()
    text = f"A summary of what came before:\n{summary}"
    if in_goal:
        return Message(role="assistant", content=text), Message(role="user", content="Go on.")
    return Message(role="user", content=text), Message(role="assistant", content="Understood.")


def own_turns(task: Task, text: str) -> tuple[Message, ...]:
    """The task's context, then `text` as the user's message, with its attachments."""
    if isinstance(task.context, str):
        text = f"{task.context}\n\n{text}"
    if task.attachments:
        text += f"\n\n[Attached: {', '.join(each.path for each in task.attachments)}]"
    shown = (each for each in task.attachments if image_type(each.name))
    images = tuple(Image(url=f"{IMAGE_SCHEME}/{each.path}", at=len(text)) for each in shown)
    turns = () if isinstance(task.context, str) else task.context or ()
    earlier = (Message(role=turn.role, content=turn.content) for turn in turns)
    return (*earlier, Message(role="user", content=text, images=images))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def describe_outcomes(outcomes: Iterable[GoalOutcome]) -> str:
    return "\n\n".join(map(_describe_outcome, outcomes)) or "None."


def _describe_outcome(outcome: GoalOutcome) -> str:
    lines = [f"### {outcome.title} ({outcome.state})", outcome.detail]
    lines += map(describe_artifact, outcome.artifacts)
    return "\n".join([*lines, *(f"Not done: {text}" for text in outcome.not_done)])


def describe_artifact(artifact: Artifact) -> str:
    about = dict.fromkeys(filter(None, [artifact.name, artifact.title, artifact.url]))
    kind = f"{artifact.kind} (changed)" if artifact.changed else artifact.kind
    return f"- {kind}: {', '.join(about)}"


@cache
def reply_schema(name: str, shape: type[BaseModel]) -> ReplySchema:
    return ReplySchema(name=name, json_schema=shape.model_json_schema())
