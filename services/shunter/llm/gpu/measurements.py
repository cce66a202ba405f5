"""Remembers what each model's last load really took."""

from nats.js import JetStreamContext
from pydantic import BaseModel

from shunter.bus import streams
from shunter.bus.buckets import Bucket


class Measurement(BaseModel):
    size: int | None = None
    """Bytes. None if neither its server nor the card has told."""
    load_seconds: float
    token_seconds: float = 0
    """The seconds that each token of a prompt takes to read."""
    context: int | None = None


class Measurements:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.MEASUREMENTS)

    async def get(self, key: str) -> Measurement | None:
        stored = (await self._bucket.get(key)).value
        return Measurement.model_validate_json(stored) if stored else None

    async def put(self, key: str, measurement: Measurement) -> None:
        await self._bucket.replace(
            await self._bucket.get(key), measurement.model_dump_json().encode()
        )
