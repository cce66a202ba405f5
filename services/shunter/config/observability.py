"""The keys of the config file for logs, traces and metrics."""

from typing import Literal

from .section import HttpUrl, Section


class Observability(Section):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    otlp_endpoint: HttpUrl | None = None
    trace_content: bool = False
