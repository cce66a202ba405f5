"""Every error as RFC 9457 problem details."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from shunter.runtime.admission import Refused
from shunter.runtime.asking import Unavailable

MEDIA_TYPE = "application/problem+json"


class Problem(BaseModel):
    """What went wrong."""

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


def install(app: FastAPI) -> None:
    known = (HTTPException, RequestValidationError, Refused, Unavailable, ClientDisconnect)
    for kind in (*known, Exception):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> JSONResponse:
    match error:
        case HTTPException():
            return _problem(error.status_code, error.detail, error.headers)
        case RequestValidationError():
            causes = (
                f"{problem['loc'][-1]}: {problem['msg'].removeprefix('Value error, ')}."
                for problem in error.errors()
            )
            return _problem(422, " ".join(causes))
        case Refused():
            return _problem(error.status, str(error))
        case Unavailable():
            return _problem(503, str(error), {"Retry-After": "1"})
        case ClientDisconnect():
            return _problem(400, "The request ended before its body did.")
    return _problem(500, "The gateway failed. Its log has the cause.")


def _problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail)
    return JSONResponse(problem.model_dump(), status, headers, MEDIA_TYPE)
