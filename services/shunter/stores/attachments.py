"""Reads attached files and tools' images from the events that hold them."""

from contextlib import suppress

from shunter.bus import subjects
from shunter.bus.log import Log
from shunter.bus.records import in_archive
from shunter.bus.subjects import LaneId
from shunter.documents import reading
from shunter_schemas import PLAN, AttachedFile, Attachment, Event, TaskSubmitted, ToolCompleted
from shunter_schemas.attachments import ATTACHMENTS, IMAGE_SCHEME


async def attached_file(log: Log, reader: LaneId, attachment: Attachment) -> AttachedFile | None:
    """None if its task has been deleted. Raises Unavailable if it is archived, and that is down."""
    plan = LaneId(reader.client, attachment.task or reader.scope, PLAN.lane)
    event = await _event(log, plan, TaskSubmitted.type)
    files = event.files if isinstance(event, TaskSubmitted) else ()
    return next((file for file in files if file.name == attachment.name), None)


async def image_at(log: Log, reader: LaneId, url: str) -> str | None:
    """The `data:` URL for a prompt's reference."""
    task, lane, name = url.removeprefix(IMAGE_SCHEME).split("/", 2)
    if lane == ATTACHMENTS:
        file = await attached_file(log, reader, Attachment(name=name, task=task))
        with suppress(reading.Unreadable):
            return (await reading.read(file.content, name, "image")).text if file else None
        return None
    event = await _event(log, LaneId(reader.client, task or reader.scope, lane), ToolCompleted.type)
    return event.images[int(name)] if isinstance(event, ToolCompleted) else None


async def _event(log: Log, lane: LaneId, type: str) -> Event | None:
    if entry := await log.first(subjects.events(*lane, type=type)):
        return (await log.envelope(entry)).data
    for entry in await in_archive(log, lane.client, lane.scope):
        wanted = subjects.type_of(entry.subject) == type
        if wanted and (envelope := await log.envelope(entry)).lane == lane.name:
            return envelope.data
    return None
