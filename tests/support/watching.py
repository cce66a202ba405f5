"""What watches a system: an OTLP receiver on loopback, and a reader of Prometheus's text."""

from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import Response

from .loopback import Loopback
from .waiting import until


@dataclass
class Span:
    raw: object
    resource: dict
    attributes: dict

    def __getattr__(self, name):
        return getattr(self.raw, name)


class Collector(Loopback):
    def __init__(self, folder):
        super().__init__(folder, self._handle)
        self.status = 200
        self.bodies, self.spans, self.refused = [], [], []

    async def trace_of(self, task):
        """A trace of this size comes in one request."""
        return await until(lambda: [s for s in self.spans if s.attributes["shunter.task"] == task])

    async def _handle(self, request):
        assert request.url.path == "/v1/traces"
        assert request.headers["content-type"] == "application/x-protobuf"
        self.bodies.append(body := await request.body())
        (self.spans if self.status == 200 else self.refused).extend(
            Span(span, _values(group.resource.attributes), _values(span.attributes))
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        )
        return Response(status_code=self.status)


def _values(attributes):
    return {attribute.key: _value(attribute.value) for attribute in attributes}


def _value(any_value):
    value = getattr(any_value, kind := any_value.WhichOneof("value"))
    return [_value(each) for each in value.values] if kind == "array_value" else value


class Scrape:
    def __init__(self, text):
        self.text = text
        self.samples = [s for f in text_string_to_metric_families(text) for s in f.samples]

    def sum(self, metric, **labels):
        found = (s for s in self.samples if s.name == metric and labels.items() <= s.labels.items())
        return sum(sample.value for sample in found)
