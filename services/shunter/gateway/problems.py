"""Every error as RFC 9457 problem details; or, on the model endpoints, as their clients expect."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ExceptionHandler

from shunter.base import errors
from shunter.base.errors import Refused
from shunter.base.parsing import cause_of
from shunter.bus.queries import Unavailable
from shunter.protocols.anthropic import Anthropic
from shunter.protocols.ollama import Ollama
from shunter.protocols.openai_chat import openai_error

MEDIA_TYPE = "application/problem+json"
_STATUSES: Mapping[type[Refused], int] = {
    errors.Malformed: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.StateConflict: 409,
    errors.TooLarge: 413,
    errors.Invalid: 422,
    errors.BacklogFull: 429,
    errors.StorageFull: 507,
}
_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}
_OPENAI_ROUTES = tuple(
    f"/v1/{name}"
    for name in (
        "chat/",
        "completions",
        "embeddings",
        "models",
        "responses",
        "rerank",
        "infill",
        "audio/",
        "images/",
        "files",
        "batches",
    )
)


class Problem(BaseModel):
    """An error, as problem details."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    statuses: {
        "description": "Problem details",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for statuses in ("4XX", "5XX")
}


def install(app: FastAPI, respond: ExceptionHandler | None = None) -> None:
    known = (HTTPException, RequestValidationError, Refused, Unavailable, ClientDisconnect)
    for kind in (*known, Exception):
        app.add_exception_handler(kind, respond or _respond)


async def _respond(request: Request, error: Exception) -> JSONResponse:
    status, detail, headers = explain(error)
    path = request.url.path
    if path.startswith("/ollama/"):
        return JSONResponse(Ollama().error(status, detail), status, headers)
    if path.startswith("/v1/messages"):
        return JSONResponse(Anthropic().error(status, detail), status, headers)
    if path.startswith(_OPENAI_ROUTES):
        return JSONResponse(openai_error(status, detail, _CODES.get(status)), status, headers)
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return JSONResponse(problem.model_dump(), status, headers, MEDIA_TYPE)


def explain(error: Exception) -> tuple[int, str, Mapping[str, str] | None]:
    match error:
        case HTTPException():
            return error.status_code, error.detail, error.headers
        case RequestValidationError():
            causes = (f"{problem['loc'][-1]}: {cause_of(problem)}" for problem in error.errors())
            return 422, " ".join(causes), None
        case Refused():
            return _STATUSES[type(error)], str(error), None
        case Unavailable():
            return 503, str(error), {"Retry-After": "1"}
        case ClientDisconnect():
            return 400, "The request ended before its body did.", None
    return 500, "The gateway failed. Its log has the cause.", None
