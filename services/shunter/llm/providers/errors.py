"""Tells from a provider's error which kind of fault it is."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from aiohttp import ClientConnectorError, ClientError, SocketTimeoutError

from shunter.base.text import both_ends, sanitise
from shunter.config.models import ModelConfig
from shunter.config.secrets import HIDDEN, hide_passwords
from shunter.prompting.tokens import TOO_LONG
from shunter_schemas import ToolSpec

from ..faults import (
    BROKEN,
    NO_NATIVE_TOOLS,
    Fault,
    out_of_memory,
    says_out_of_memory,
    server_down,
    stalled,
    unparsable,
)

_LONGEST_MESSAGE = 1000
_UNREACHABLE = (httpx.ConnectError, httpx.ConnectTimeout, ClientConnectorError)
_BLOCKED = re.compile(r"ContentPolicyViolation|content_policy_violation|content_filter")
# Ollama's words, llama.cpp's and vLLM's.
_REFUSES_TOOLS = re.compile(r"does not support tools|requires --jinja|--enable-auto-tool-choice")
_UNPARSED_CALL = re.compile(r"error parsing tool call|XML syntax error")  # Ollama's words.
# llama.cpp's words for a cache that its slots share and have filled for the moment.
_CACHE_FULL = "Context size has been exceeded"
_TOO_LONG = re.compile(
    r"ContextWindowExceeded|context[ _](length|size|window)|prompt is too long|input token count"
    r"|input \(\d+ tokens\) is (too large|larger)",
    re.IGNORECASE,
)
# How OpenAI, Anthropic and Gemini point at a tool.
_BAD_TOOL = re.compile(r"function_declarations\[(\d+)|tools[.\[](\d+)(?!\]\.function_decl)")


def fault_of(error: Exception, model: ModelConfig, tools: Sequence[ToolSpec]) -> Fault:
    """The fault behind an error from a provider."""
    if isinstance(error, Fault):
        return error
    # litellm gives any error an HTTP status, so the network's own are found among its causes.
    causes = list(_causes(error))
    if any(isinstance(cause, _UNREACHABLE) for cause in causes):
        return server_down(model.server)
    if any(isinstance(cause, httpx.ReadTimeout | SocketTimeoutError) for cause in causes):
        return stalled(None)
    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", None)
    detail = _detail(error, model.api_key)
    if any(isinstance(cause, httpx.TransportError | ClientError) for cause in causes):
        return Fault("request_failed", BROKEN, f"The connection broke: {detail}", retry=True)
    if status == 400 and _BLOCKED.search(detail):
        return Fault("safety_blocked", "prompt", f"Blocked for safety: {detail}", retry=False)
    if status == 429:
        wait = _retry_after(error)
        return Fault("rate_limited", "http_429", f"Rate limited: {detail}", retry=True, wait=wait)
    if _REFUSES_TOOLS.search(detail):
        return Fault("request_failed", NO_NATIVE_TOOLS, detail, retry=True, wait=0)
    if tools and _UNPARSED_CALL.search(detail):  # The same prompt would fail the same way.
        return unparsable("malformed_call", f"A tool call is malformed: {detail}")
    if status not in range(400, 500) and says_out_of_memory(detail):
        return out_of_memory(f"The server is out of memory: {detail}")
    if status == 503 and "Loading model" in detail:  # llama.cpp's words.
        return Fault("request_failed", "loading", f"The server is not ready: {detail}", retry=True)
    if _CACHE_FULL in detail:
        return Fault("request_failed", "busy", f"The server's cache is full: {detail}", retry=True)
    if status != 503 and _TOO_LONG.search(detail):
        return Fault("request_failed", TOO_LONG, f"The prompt is too long: {detail}", retry=False)
    found = _BAD_TOOL.search(detail) if status in (400, 422) else None
    if found and (index := int(found[1] or found[2])) < len(tools):
        message = f'The provider rejects the schema of tool "{tools[index].name}": {detail}'
        return Fault("request_failed", "tool_schema", message, retry=False)
    return Fault(
        "request_failed",
        f"http_{status}" if status else BROKEN,
        f"The request failed: {detail}",
        retry=not isinstance(status, int) or status in (408, 409) or status >= 500,
        wait=_retry_after(error),
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    while error and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__ or error.__context__


def _detail(error: Exception, key: str | None) -> str:
    # A server that refuses a key often quotes it.
    text = str(error).replace(key, HIDDEN) if key else str(error)
    text = re.sub(r"^(litellm\.\w+: )+", "", text.partition("\nTraceback")[0])
    return both_ends(sanitise(hide_passwords(text)), _LONGEST_MESSAGE) or type(error).__name__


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
