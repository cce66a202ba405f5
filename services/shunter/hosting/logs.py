"""Structured logging, with secrets redacted."""

import logging
import sys
from contextlib import suppress
from typing import Any

import structlog

from shunter.config.root import Config
from shunter.config.secrets import Secrets, hide_passwords


class _Stderr:
    """A line that can't be written, as on a full disk, must not fail the work that logs it."""

    def _write(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = info = warning = error = critical = _write


def set_up_logging(config: Config, worker: str) -> None:
    """Send our log and our libraries' to stderr, one JSON object a line, with no secrets."""
    known = Secrets.of(config)
    render = structlog.processors.JSONRenderer()

    def render_safely(logger: Any, level: str, entry: Any) -> str:
        return hide_passwords(known.redact(str(render(logger, level, {**entry, "worker": worker}))))

    shared: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared, render_safely],
        wrapper_class=structlog.make_filtering_bound_logger(config.log_level),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processor=render_safely)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
