"""The metrics of all processes in one document, for a system whose workers have no fixed ports."""

from prometheus_client import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from shunter.bus import subjects
from shunter.bus.gathering import ask_all
from shunter.bus.leases import ExpiringKeys
from shunter.bus.log import Log

_ANSWER_SECONDS = 2


class AllMetrics(Collector):
    """Each sample gets the label `process`, such as `llm/host:123`."""

    def __init__(self, answers: list[bytes]) -> None:
        self._families: dict[str, Metric] = {}
        for answer in answers:
            process, _, text = answer.decode().partition("\n")
            for family in text_string_to_metric_families(text):
                merged = Metric(family.name, family.documentation, family.type)
                merged = self._families.setdefault(family.name, merged)
                for sample in family.samples:
                    merged.add_sample(
                        sample.name, sample.labels | {"process": process}, sample.value
                    )

    @classmethod
    async def gather(cls, log: Log) -> "AllMetrics":
        count = len(await ExpiringKeys(log.js).values("replica.>"))
        return cls(await ask_all(log.nc, subjects.METRICS, b"", count, _ANSWER_SECONDS))

    def collect(self) -> list[Metric]:
        return list(self._families.values())
