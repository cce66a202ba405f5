"""Sorts what can go wrong with a model call into four kinds, each saying what to do next."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from shunter.runtime.secrets import HIDDEN, hide_passwords
from shunter.runtime.text import mend
from shunter_schemas import Failure, FailureKind

NO_NATIVE_TOOLS = "no_native_tools"
_LONGEST_MESSAGE = 1000
_BLOCKED = re.compile(r"ContentPolicyViolation|content_policy_violation|content_filter")
# Ollama's words, llama.cpp's and vLLM's.
_REFUSES_TOOLS = re.compile(r"does not support tools|requires --jinja|--enable-auto-tool-choice")


class Fault(Exception):
    """An attempt failed."""

    def __init__(
        self, kind: FailureKind, code: str, message: str, *, retry: bool, wait: float | None = None
    ) -> None:
        self.failure = Failure(kind=kind, code=code, message=message)
        self.retry = retry
        """Whether another attempt could go better."""
        self.wait = wait
        """How long the server asked us to wait."""


def unparsable(code: str, message: str) -> Fault:
    """A reply that the model may be able to repair. It is shown the message."""
    return Fault("unparsable", code, message, retry=True)


def fault_of(error: Exception, key: str | None) -> Fault:
    """The fault behind an error from a provider."""
    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", None)
    detail = _detail(error, key)
    if status == 400 and _BLOCKED.search(detail):
        return Fault("safety_blocked", "prompt", f"Blocked for safety: {detail}", retry=False)
    if status == 429:
        wait = _retry_after(error)
        return Fault("rate_limited", "http_429", f"Rate limited: {detail}", retry=True, wait=wait)
    if _REFUSES_TOOLS.search(detail):
        return Fault("request_failed", NO_NATIVE_TOOLS, detail, retry=True, wait=0)
    return Fault(
        "request_failed",
        f"http_{status}" if status else "connection",
        f"The request failed: {detail}",
        retry=not isinstance(status, int) or status in (408, 409) or status >= 500,
        wait=_retry_after(error),
    )


def _detail(error: Exception, key: str | None) -> str:
    # A server that refuses a key often quotes it.
    text = str(error).replace(key, HIDDEN) if key else str(error)
    text = re.sub(r"^(litellm\.\w+: )+", "", text.partition("\nTraceback")[0])
    return mend(hide_passwords(text))[:_LONGEST_MESSAGE] or type(error).__name__


def _retry_after(error: Exception) -> float | None:
    headers: Any = getattr(error, "litellm_response_headers", None) or getattr(
        error, "headers", None
    )
    value = next((v for k, v in (headers or {}).items() if k.lower() == "retry-after"), "")
    if re.fullmatch(r"\d{1,7}(\.\d+)?", value):
        return float(value)
    try:
        return max((parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds(), 0)
    except (TypeError, ValueError):
        return None
