"""One program's port. Requests that need the GPU wait for a turn, and all others pass at once."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from aiohttp import hdrs, web
from starlette.datastructures import State

from shunter.base.cancellation import stop
from shunter.base.errors import Refused
from shunter.bus.queries import Unavailable, ask, request_timeout
from shunter.config.root import Config
from shunter.config.secrets import hide_passwords
from shunter.hosting.serving import bind
from shunter_schemas import Failure, FindProgram, Principal, ProgramAddress

from ..context import GatewayContext, linked
from ..hosts import HostRules
from ..models.calls import Caller
from ..models.errors import status_of
from ..problems import explain
from .forwarding import forward, is_websocket, new_session
from .turn import Turn

_START_POLL_SECONDS = 0.1


class ProgramPort:
    def __init__(self, state: State, config: Config, name: str) -> None:
        """`state` is that of the gateway's application."""
        self.port = 0
        self._state = state
        self._name = name
        self._program = config.programs[name]
        self._rules = HostRules(config, self._program.host, serves_pages=True)
        self._url = self._program.url
        """The program's address. That of one that Shunter starts is asked for when it is needed."""
        self._turns: set[asyncio.Task[Failure | None]] = set()
        self._server: asyncio.Server | None = None

    @asynccontextmanager
    async def listening(self, port: int) -> AsyncIterator["ProgramPort"]:
        listener = bind(self._program.host, port, shared=True)
        self.port = listener.getsockname()[1]
        handler = web.Server(
            self._handle, handler_cancellation=True, auto_decompress=False, access_log=None
        )
        async with new_session() as self._session:
            self._server = await asyncio.get_running_loop().create_server(handler, sock=listener)
            try:
                yield self
            finally:
                self.take_no_more()
                await handler.shutdown(0.5)
                await stop(*self._turns)

    def take_no_more(self) -> None:
        if self._server:
            self._server.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        headers = request.headers
        if refusal := self._rules.refusal(headers.get(hdrs.HOST, ""), headers.get(hdrs.ORIGIN)):
            return _error(403, refusal)
        if not request.rel_url.raw_path.startswith("/"):
            return _error(400, "The request must name a path.")
        try:
            if self._program.is_work(request.method, request.path):
                return await self._forward_in_turn(request)
            return await self._forward_at_once(request)
        except (Refused, Unavailable) as error:
            return _error(*explain(error)[:2])
        except aiohttp.ClientError:
            where = hide_passwords(str(self._url))
            return _error(502, f'Program "{self._name}" did not answer at {where}. Is it running?')

    async def _forward_at_once(self, request: web.BaseRequest) -> web.StreamResponse:
        if self._url:
            try:
                return await forward(self._session, request, self._url)
            except aiohttp.ClientConnectorError:
                if not self._program.command:
                    raise
        may_start = self._program.starts_empty or not _is_a_pages_own(request)
        if await self._is_running(start=may_start):
            return await forward(self._session, request, str(self._url))
        if may_start:
            return await self._forward_in_turn(request)
        fix = "Load its page again to start it."
        return _error(503, f'Program "{self._name}" has been stopped, to free the GPU. {fix}')

    async def _is_running(self, *, start: bool) -> bool:
        asked = FindProgram(client=self._program.client, name=self._name, start=start)
        while (found := await self._find(asked)).state == "starting":  # noqa: ASYNC110
            await asyncio.sleep(_START_POLL_SECONDS)
        if found.problem:
            raise Unavailable(found.problem)
        self._url = found.url
        return found.state == "running"

    async def _find(self, asked: FindProgram) -> ProgramAddress:
        """A queue has no leader for a moment after a reload, and for longer after a crash."""
        give_up_at = time.monotonic() + 2 * self._link.config.takeover_seconds
        while time.monotonic() < give_up_at:
            with suppress(Unavailable):
                return await ask(self._link.log.nc, asked)
            await asyncio.sleep(_START_POLL_SECONDS)
        return await ask(self._link.log.nc, asked)

    async def _forward_in_turn(self, request: web.BaseRequest) -> web.StreamResponse:
        turn = Turn(await self._caller(request), self._name, f"{request.method} {request.path}")
        if self._program.command:
            await self._is_running(start=False)  # Only for its address, which may have changed.
        holding = asyncio.create_task(turn.hold())
        self._turns.add(holding)
        holding.add_done_callback(self._turns.discard)
        try:
            await _first_of(turn.granted, holding)
            if turn.granted.done():
                return await self._forward_unless_cancelled(request, holding)
            return _refusal(holding.result())
        finally:
            turn.end_request()
            if not turn.granted.done():
                holding.cancel()

    async def _forward_unless_cancelled(
        self, request: web.BaseRequest, holding: asyncio.Task[Failure | None]
    ) -> web.StreamResponse:
        """The program has the request, so no fault of the queue's is a reason to lose its reply."""
        forwarding = asyncio.create_task(forward(self._session, request, str(self._url)))
        try:
            await _first_of(forwarding, holding)
            failure = holding.result() if holding.done() and not forwarding.done() else None
            if failure and failure.code == "cancelled":
                if request.writer.output_size and request.transport:
                    request.transport.abort()
                return _refusal(failure)
            return await forwarding
        finally:
            await stop(forwarding)

    async def _caller(self, request: web.BaseRequest) -> Caller:
        link, program = self._link, self._program
        async with request_timeout():
            await link.admission.check_names(program.client, None)
        is_lowered = request.headers.get("x-shunter-priority") == "background"
        peer = request.transport.get_extra_info("peername") if request.transport else None
        return Caller(
            link=link,
            client=program.client,
            priority="background" if is_lowered else program.priority,
            agent="api",
            project=None,
            traceparent=None,
            headers={},
            principal=Principal(name=self._name, free_only=True),
            peer=peer[:2] if peer else None,
        )

    @property
    def _link(self) -> GatewayContext:
        return linked(self._state)


def _is_a_pages_own(request: web.BaseRequest) -> bool:
    """Whether an open page may have made the request by itself, as it polls or reconnects."""
    headers = request.headers
    is_from_a_page = hdrs.REFERER in headers or hdrs.ORIGIN in headers or is_websocket(request)
    is_opened = "text/html" in headers.get(hdrs.ACCEPT, "")
    return request.method in ("GET", "HEAD") and is_from_a_page and not is_opened


async def _first_of(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


def _refusal(failure: Failure | None) -> web.Response:
    if failure is None:
        return _error(502, "The turn ended before it began. Ask again.")
    return _error(status_of(failure), failure.message)


def _error(status: int, message: str) -> web.Response:
    """ComfyUI's page shows an error of this form."""
    error = {"type": "shunter", "message": message, "details": ""}
    return web.json_response({"error": error, "node_errors": {}}, status=status)
