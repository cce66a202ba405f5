"""An HTTP proxy, which is a sandbox's only way to the internet. It refuses private addresses."""

import asyncio
from collections.abc import Collection
from contextlib import closing, suppress
from urllib.parse import urlsplit

from shunter.base.addresses import PrivateAddress, allowed_addresses

from ..inside.bridge import Stream, forward

_CONNECT_SECONDS = 10
_END_OF_HEAD = b"\r\n\r\n"


def variables(url: str) -> dict[str, str]:
    """Those that make package managers, curl and git use the proxy at this address."""
    usual = {"http_proxy": url, "https_proxy": url, "no_proxy": "localhost,127.0.0.1,::1"}
    own = {"NODE_USE_ENV_PROXY": "1", "YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
    return usual | {name.upper(): value for name, value in usual.items()} | own


async def serve(
    private_hosts: Collection[str], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Serve one connection, which leads to the host that its first request names."""

    async def connect() -> Stream:
        head = (await reader.readuntil(_END_OF_HEAD)).removesuffix(_END_OF_HEAD)
        request, *headers = head.decode("latin-1").split("\r\n")
        method, target, version = request.split(" ")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        try:
            far_reader, far_writer = await _open(url.hostname or "", url.port or 80, private_hosts)
        except OSError as error:
            status = "403 Private address" if isinstance(error, PrivateAddress) else "502 No answer"
            writer.write(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{error}\n".encode())
            raise
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 Connected" + _END_OF_HEAD)
        else:
            path = url._replace(scheme="", netloc="").geturl() or "/"
            kept = (h for h in headers if not h.lower().startswith(("connection:", "proxy-")))
            lines = [f"{method} {path} {version}", *kept, "Connection: close"]
            far_writer.write("\r\n".join(lines).encode("latin-1") + _END_OF_HEAD)
        return far_reader, far_writer

    with closing(writer), suppress(ValueError, EOFError, asyncio.LimitOverrunError):
        await forward(connect, reader, writer)


async def _open(host: str, port: int, private_hosts: Collection[str]) -> Stream:
    for address in await allowed_addresses(host, private_hosts):
        with suppress(OSError):
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await asyncio.open_connection(address, port)
    raise ConnectionError(f"Can't connect to {host}:{port}.")
