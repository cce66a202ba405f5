"""How many jobs run at once, across replicas: one line in KV, changed by compare-and-set.

A job leaves the line when its lane closes. No entry expires, as a job's message is delivered
until that is done, and an attempt on Kubernetes runs on while it has no worker.
"""

from nats.js import JetStreamContext

from shunter.runtime import streams
from shunter.runtime.buckets import Bucket
from shunter.runtime.job_line import KEY, LINE, line_in, obstacle
from shunter.runtime.job_line import Limit as Limit
from shunter.runtime.job_line import Place as Place

_LONGEST_LINE = 500
_LONG_LINE = "Many coding jobs are waiting."


class Slots:
    def __init__(self, js: JetStreamContext) -> None:
        self._bucket = Bucket(js, streams.JOBS)

    async def take(self, place: Place) -> tuple[str, int] | None:
        """Swap any slot that the job has for this one; or say why it waits, behind how many."""
        while True:
            stored = await self._bucket.get(KEY)
            line = line_in(stored)
            others = [other for other in line if other.job != place.job]
            reason = obstacle(others, place)
            if reason and len(line) == len(others) >= _LONGEST_LINE:
                return _LONG_LINE, len(others)
            mine = place.model_copy(update={"running": reason is None})
            if mine in line or await self._bucket.replace(stored, LINE.dump_json([*others, mine])):
                ahead = sum(other.turn < place.turn for other in others if not other.running)
                return (reason, ahead) if reason else None

    async def leave(self, job: str) -> None:
        while True:
            stored = await self._bucket.get(KEY)
            line = line_in(stored)
            others = [other for other in line if other.job != job]
            if others == line or await self._bucket.replace(stored, LINE.dump_json(others)):
                return
