"""Prompts: Markdown files with `{{ name }}` placeholders."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from pydantic import BaseModel

from shunter_schemas import Artifact, GoalOutcome, Message, ReplySchema, Task

from .errors import SetupError, suggest
from .roles import parse_role

VARIABLES: Mapping[str, frozenset[str]] = {
    name: frozenset(variables.split())
    for name, variables in {
        "triage": "",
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
        "act": "language steps",
        "review": "",
        "evidence": "calls result",
        "rework": "findings",
        "command": "language project",
        "choose_tool": "tools",
        "repair": "problem",
        "coding_agents": "agents",
        "coding_job": "instructions files check",
        "coding_baseline": "output",
        "coding_retry": "failure",
    }.items()
}
"""Every prompt, and the variables that it may use."""

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s]*)\s*\}\}")
_TURN = re.compile(r"^[ \t]*<!--\s*(user|assistant)\s*-->[ \t]*$", re.MULTILINE)


class Prompts:
    """The shipped prompts, with the user's files in place of any of them."""

    def __init__(self, overrides: Path | None = None) -> None:
        shipped = files("shunter_prompts")
        own = _overrides(overrides) if overrides else {}
        self._texts = {
            name: _prompt(name, own.get(name) or shipped / f"{name}.md") for name in VARIABLES
        }
        role_files: list[Traversable] = sorted((shipped / "roles").iterdir(), key=str)
        role_files += _markdown_in(overrides / "roles") if overrides else []
        self.roles = {role.name: role for role in (parse_role(f, _read(f)) for f in role_files)}

    def text(self, name: str, **values: object) -> str:
        return _fill(self._texts[name], values)

    def messages(self, name: str, **values: object) -> tuple[Message, ...]:
        """The prompt as a system message, followed by its example turns."""
        parts = ["system", *_TURN.split(self._texts[name])]
        return tuple(
            Message.model_validate({"role": role, "content": _fill(text.strip(), values)})
            for role, text in zip(parts[::2], parts[1::2], strict=True)
        )


def extended(messages: tuple[Message, ...], text: str) -> tuple[Message, ...]:
    """A prompt's messages, with more text at the end of its system message."""
    system, *examples = messages
    return (Message(role="system", content=f"{system.content}\n\n{text}".strip()), *examples)


def user_turns(task: Task, text: str) -> tuple[Message, ...]:
    """The task's context, then `text` as the user's message."""
    if isinstance(task.context, str):
        return (Message(role="user", content=f"{task.context}\n\n{text}"),)
    earlier = (Message(role=turn.role, content=turn.content) for turn in task.context or ())
    return (*earlier, Message(role="user", content=text))


def describe_outcomes(outcomes: Iterable[GoalOutcome]) -> str:
    described = (
        "\n".join([f"### {o.title} ({o.state})", o.detail, *map(describe_artifact, o.artifacts)])
        for o in outcomes
    )
    return "\n\n".join(described) or "None."


def describe_artifact(artifact: Artifact) -> str:
    about = dict.fromkeys(filter(None, [artifact.name, artifact.title, artifact.url]))
    return f"- {artifact.kind}{' (changed)' * artifact.changed}: {', '.join(about)}"


@cache
def reply_schema(name: str, shape: type[BaseModel]) -> ReplySchema:
    return ReplySchema(name=name, json_schema=shape.model_json_schema())


def _fill(template: str, values: Mapping[str, object]) -> str:
    # One pass over the template, so braces inside a value are never expanded.
    return _PLACEHOLDER.sub(lambda found: str(values[found[1]]), template)


def _overrides(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise SetupError(f"The prompts folder {folder} does not exist. Correct prompts_dir.")
    found = {path.stem: path for path in _markdown_in(folder)}
    for name, path in found.items():
        if name not in VARIABLES:
            raise SetupError(f'{path}: there is no prompt "{name}". {suggest(name, VARIABLES)}')
    return found


def _markdown_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.md") if path.stem != "README")


def _read(file: Traversable) -> str:
    try:
        text = file.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise SetupError(f"Can't read the prompt {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    if not text:
        raise SetupError(f"{file} is empty. Write the prompt, or remove the file.")
    return text


def _prompt(name: str, file: Traversable) -> str:
    text = _read(file)
    for variable in _PLACEHOLDER.findall(text):
        if variable not in VARIABLES[name]:
            raise SetupError(
                f'{file}: this prompt has no variable "{variable}". '
                + suggest(variable, VARIABLES[name])
            )
    return text
