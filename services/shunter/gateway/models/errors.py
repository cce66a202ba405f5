"""The status and the code with which a failed model call is told to its caller."""

from shunter.prompting.tokens import TOO_LONG
from shunter.protocols.api import CONTEXT_EXCEEDED
from shunter_schemas import Failure

_STATUS_BY_CODE = {
    **{f"http_{status}": status for status in (400, 404, 413, 422, 503)},
    "http_501": 400,  # What llama.cpp says of a model that lacks a feature.
    TOO_LONG: 400,
    "tool_schema": 400,
    "no_native_tools": 400,
    "invalid_api_key": 401,
    "too_dear": 402,
    "model_not_allowed": 403,
    "unknown_model": 404,
    "not_pulled": 404,
    "cancelled": 499,  # No SDK asks again after this status.
    "connection": 503,
    "busy": 503,
    "loading": 503,
    "out_of_memory": 503,
    "stalled": 504,
    "log_full": 507,
}
_STATUS_BY_KIND = {"over_budget": 402, "rate_limited": 429, "safety_blocked": 400, "refused": 400}
_OPENAIS_CODES = {
    TOO_LONG: CONTEXT_EXCEEDED,
    "unknown_model": "model_not_found",
    "not_pulled": "model_not_found",
    "http_429": "rate_limit_exceeded",
    "prompt": "content_filter",
    "monthly_budget": "insufficient_quota",
    "too_dear": "insufficient_quota",
}


def status_of(failure: Failure) -> int:
    return _STATUS_BY_CODE.get(failure.code or "") or _STATUS_BY_KIND.get(failure.kind, 502)


def code_of(failure: Failure) -> str | None:
    """OpenAI's name for it, if there is one, as clients act on those."""
    return _OPENAIS_CODES.get(failure.code or "", failure.code)
