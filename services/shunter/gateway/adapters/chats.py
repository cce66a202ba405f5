"""Makes a task of a chat whose program sends all its messages each time."""

import mimetypes
from collections.abc import Sequence

from shunter.base.errors import Malformed
from shunter.base.parsing import parse_as
from shunter.config.tiers import context_for
from shunter.prompting.tokens import likely_tokens
from shunter_schemas import Chat, Json, Message, Submission

from ..context import request_timeout
from .agent import Agent


async def submission_of(agent: Agent, messages: Sequence[Message], fields: Json) -> Submission:
    """The last message is the task, and the others are its context."""
    if not messages or (asked := messages[-1]).role != "user":
        raise Malformed("messages: the last one must be the user's, as it becomes the task.")
    files = [_image(number, image.url) for number, image in enumerate(asked.images, 1)]
    attachments = [*files, *fields.get("attachments", ())]
    text = asked.content if asked.content.strip() or not attachments else "See the attachments."
    task = parse_as(Submission, fields | {"text": text, "attachments": attachments})
    async with request_timeout():
        settings = await agent.bus.admission.settings.of(agent.who.client, task.project)
    room = context_for(agent.bus.config, settings, task.model) // 2
    turns = [{"role": m.role, "content": m.content} for m in _recent(messages[:-1], room)]
    return parse_as(Submission, dict(task) | {"context": turns or None})


def attachment(name: str | None, media_type: str, data: str, number: int) -> Json:
    suffix = mimetypes.guess_extension(media_type) or ""
    return {"name": name or f"attachment-{number}{suffix}", "data": data}


def _image(number: int, url: str) -> Json:
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise Malformed("messages: the agent takes an image as data, and not by its address.")
    return attachment(None, head.removeprefix("data:").removesuffix(";base64"), data, number)


def _recent(messages: Sequence[Message], room: int) -> list[Message]:
    """The system's messages, and as many of the latest others as fit."""
    said = [Message(role=m.role, content=m.content) for m in messages if m.content.strip()]
    system, kept = [m for m in said if m.role == "system"], list[Message]()
    room -= likely_tokens(Chat(messages=tuple(system)))
    for message in reversed([m for m in said if m.role in ("user", "assistant")]):
        if (room := room - likely_tokens(Chat(messages=(message,)))) < 0:
            break
        kept.append(message)
    while kept and kept[-1].role != "user":  # Some chat templates insist that the user begins.
        kept.pop()
    return [*system, *reversed(kept)]
