"""Gives a task's prompt the data of its images, or tells a model that it can't see them."""

from contextlib import suppress

from shunter.bus.log import Log
from shunter.bus.queries import Unavailable
from shunter.bus.subjects import LaneId
from shunter.stores.attachments import image_at
from shunter_schemas import Chat, Message

_UNSEEN = "[There is an image here, which you can't see. Say so if it matters.]"


async def with_images(log: Log, lane: LaneId, chat: Chat, *, sees: bool) -> Chat:
    async def resolved(message: Message) -> Message:
        images = []
        for image in message.images if sees else ():
            with suppress(Unavailable):
                if url := await image_at(log, lane, image.url):
                    images.append(image.model_copy(update={"url": url}))
        note = f"\n{_UNSEEN}" if len(images) < len(message.images) else ""
        return message.model_copy(
            update={"images": tuple(images), "content": message.content + note}
        )

    messages = [await resolved(each) if each.images else each for each in chat.messages]
    return chat.model_copy(update={"messages": tuple(messages)})
