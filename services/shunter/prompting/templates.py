"""Templates: Markdown with `{{ name }}` placeholders, and example turns."""

import re
from collections.abc import Collection, Mapping

from shunter.base.errors import SetupError, suggest
from shunter_schemas import Message

_PLACEHOLDER = re.compile(r"\{\{\s*+([^{}\s]*+)\s*+\}\}")
_TURN = re.compile(r"^[ \t]*<!--\s*(user|assistant)\s*-->[ \t]*$", re.MULTILINE)


def turns(template: str) -> list[Message]:
    """A prompt as a system message, followed by its example turns."""
    parts = ["system", *_TURN.split(template)]
    return [
        Message.model_validate({"role": role, "content": text.strip()})
        for role, text in zip(parts[::2], parts[1::2], strict=True)
    ]


def placeholders(template: str) -> list[str]:
    return _PLACEHOLDER.findall(template)


def check_placeholders(file: object, template: str, known: Collection[str]) -> None:
    for name in placeholders(template):
        if name not in known:
            fix = suggest(name, known)
            raise SetupError(f'{file}: this prompt has no variable "{name}". {fix}')


def fill(template: str, values: Mapping[str, object]) -> str:
    # One pass over the template, so braces inside a value are never expanded.
    return _PLACEHOLDER.sub(lambda found: str(values[found[1]]), template)


def filled(messages: list[Message], values: Mapping[str, object]) -> tuple[Message, ...]:
    return tuple(Message(role=each.role, content=fill(each.content, values)) for each in messages)
