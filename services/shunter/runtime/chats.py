"""What the model is told in a chat: the instructions, and each turn's message with its state."""

import json

from shunter_schemas import ChatHistory, Json, Message, Task

from .prompts import Prompts, extended, own_turns
from .text import compact

OWN_LANGUAGE = "the user's own"


def instructions(prompts: Prompts, task: Task) -> tuple[Message, ...]:
    """The same for every turn of a conversation, whatever the turn asks for."""
    if task.setup and task.setup.system_prompt:
        system: tuple[Message, ...] = (Message(role="system", content=task.setup.system_prompt),)
    else:
        language = task.settings.language
        system = prompts.messages(
            "answer", language=OWN_LANGUAGE if language == "auto" else language
        )
    if schema := _usual_schema(task):
        return extended(system, prompts.text("reply_schema", schema=compact(schema)))
    return system


def opening(prompts: Prompts, task: Task, history: ChatHistory) -> tuple[Message, ...]:
    """The turn's message: what the model doesn't know of the state, the text, and how to reply."""
    parts = [_news(prompts, task, history), task.text]
    schema, usual = task.structured and task.structured.json_schema, _usual_schema(task)
    if schema and schema != usual:
        parts.append(prompts.text("reply_once", schema=compact(schema)))
    elif usual and not schema:
        parts.append(prompts.text("reply_in_words"))
    return own_turns(task, "\n\n".join(filter(None, parts)))


def changes(old: Json, new: Json) -> Json:
    """What turns one into the other, as a JSON merge patch (RFC 7386)."""
    patch: Json = {key: None for key in old if key not in new}
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            if inner := changes(old[key], value):
                patch[key] = inner
        # Python takes 1 and true for equal, and JSON doesn't.
        elif key not in old or json.dumps(old[key]) != json.dumps(value):
            patch[key] = value
    return patch


def _news(prompts: Prompts, task: Task, history: ChatHistory) -> str:
    if (state := task.latest_state) is None:
        return ""
    whole = prompts.text("state", state=compact(state))
    if history.state is None or not history.state_shown:
        return whole
    if not (patch := changes(history.state, state)):
        return ""
    return min(prompts.text("state_changes", changes=compact(patch)), whole, key=len)


def _usual_schema(task: Task) -> Json | None:
    return task.setup.reply.json_schema if task.setup and task.setup.reply else None
