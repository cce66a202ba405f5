"""Passes a request or a WebSocket on to a program, and its reply back, as they come."""

import asyncio
from contextlib import suppress

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, hdrs, web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from shunter.base.cancellation import stop

_OF_ONE_CONNECTION = frozenset(
    {"connection", "keep-alive", "proxy-authorization", "te", "trailer", "transfer-encoding"}
    | {"upgrade", "expect", "x-shunter-priority"}
)
_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def new_session() -> aiohttp.ClientSession:
    """A session that adds nothing to a request, and leaves a reply as it is."""
    return aiohttp.ClientSession(
        # A program closes idle connections as it likes, and a POST could not be sent again.
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.USER_AGENT, hdrs.CONTENT_TYPE),
        timeout=aiohttp.ClientTimeout(sock_connect=10),
    )


def is_websocket(request: web.BaseRequest) -> bool:
    return request.headers.get(hdrs.UPGRADE, "").lower() == "websocket"


async def forward(
    session: aiohttp.ClientSession, request: web.BaseRequest, root: str
) -> web.StreamResponse:
    """Raises a ClientError only while nothing has been sent back."""
    url, headers = URL(f"{root}{request.rel_url}", encoded=True), _end_to_end(request.headers)
    # A program compares the origin with the host, and names the host in its redirects.
    if url.scheme == "https":
        headers.popall(hdrs.HOST, None)
    if is_websocket(request):
        return await _forward_websocket(session, request, url, headers)
    if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    body = request.content if request.body_exists else None
    async with session.request(
        request.method, url, headers=headers, data=body, allow_redirects=False
    ) as reply:
        response = web.StreamResponse(status=reply.status, headers=_end_to_end(reply.headers))
        try:
            await response.prepare(request)
            async for piece in reply.content.iter_any():
                await response.write(piece)
            await response.write_eof()
        except (aiohttp.ClientError, ConnectionError):
            if request.transport:  # Half a reply must not look whole.
                request.transport.abort()
        return response


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    kept = (
        (name, text) for name, text in headers.items() if name.lower() not in _OF_ONE_CONNECTION
    )
    return CIMultiDict(kept)


async def _forward_websocket(
    session: aiohttp.ClientSession, request: web.BaseRequest, url: URL, headers: CIMultiDict[str]
) -> web.StreamResponse:
    offered = ",".join(headers.getall(hdrs.SEC_WEBSOCKET_PROTOCOL, ())).replace(",", " ").split()
    others = [(n, text) for n, text in headers.items() if not n.lower().startswith("sec-websocket")]
    try:
        program = await session.ws_connect(url, headers=others, protocols=offered, max_msg_size=0)
    except aiohttp.WSServerHandshakeError as refusal:
        return web.Response(status=refusal.status if refusal.status >= 400 else 502)
    async with program:
        chosen = [program.protocol] if program.protocol else []
        page = web.WebSocketResponse(protocols=chosen, max_msg_size=0, compress=False)
        await page.prepare(request)
        pumps = [asyncio.create_task(_pump(*ends)) for ends in ((page, program), (program, page))]
        try:
            await asyncio.wait(pumps)
        finally:
            await stop(*pumps)
    return page


async def _pump(source: _Socket, target: _Socket) -> None:
    with suppress(ConnectionError):
        async for message in source:
            if message.type == WSMsgType.TEXT:
                await target.send_str(message.data)
            elif message.type == WSMsgType.BINARY:
                await target.send_bytes(message.data)
    is_sendable = source.close_code and source.close_code != WSCloseCode.ABNORMAL_CLOSURE
    await target.close(code=source.close_code if is_sendable else WSCloseCode.GOING_AWAY)  # type: ignore[arg-type]
