"""Forwards a loopback port to a Unix socket, as agents speak only TCP, and then runs a command.

Usage: bridge.py PORT SOCKET COMMAND...
"""

import asyncio
import os
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from functools import partial

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def forward(
    connect: Callable[[], Awaitable[Stream]],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Either side's end closes both, so that the gateway learns of a caller that has gone."""
    with closing(writer), suppress(OSError):
        far_reader, far_writer = await connect()
        await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


async def _serve(listener: socket.socket, path: str) -> None:
    connect = partial(asyncio.open_unix_connection, path)
    await (await asyncio.start_server(partial(forward, connect), sock=listener)).serve_forever()


if __name__ == "__main__":
    port, path, *command = sys.argv[1:]
    listener = socket.create_server(("127.0.0.1", int(port)))
    if os.fork():
        os.execvp(command[0], command)
    asyncio.run(_serve(listener, path))
