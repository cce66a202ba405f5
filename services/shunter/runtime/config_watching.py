"""The keys of the config file for logs, traces and metrics."""

from typing import Literal

from .config_base import Section


class Watching(Section):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
