"""Typed clients of the gateway. `AsyncClient` has the methods of `Client`, for asyncio.

>>> with Client("http://127.0.0.1:8700", token) as shunter:
...     print(shunter.run("What does a mutex do?").answer)
"""

from ._async import AsyncClient
from ._blocking import Client
from ._tasks import StreamedEvent
from ._transport import ShunterError

__all__ = ["AsyncClient", "Client", "ShunterError", "StreamedEvent"]
