"""The client's HTTP requests, with their retries."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote

import httpx2

from shunter_schemas import (
    Json,
    Model,
    Page,
    check_id,
)

from ._http import AsyncHttp, BlockingHttp

_Item = TypeVar("_Item", bound=Model)
SILENCE = 35  # The gateway pings an idle stream, so this much silence is a dead connection.


class ShunterError(Exception):
    """The gateway refused a request, or can't be reached (then `status` is None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Transport:
    _Http: type[AsyncHttp | BlockingHttp] = AsyncHttp

    def __init__(
        self, url: str, token: str, *, client: str | None = None, patience: float = 30
    ) -> None:
        """A service key, or the admin token, acts for `client`."""
        self._url = url
        self._patience = patience
        self._http = self._Http(
            base_url=url,
            headers={"Authorization": f"Bearer {token}", **acting_for(client)},
            timeout=SILENCE,
            # A proxy from the environment can't reach this machine's loopback.
            trust_env=httpx2.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    async def close(self) -> None:
        await self._http.close()

    async def _pages(
        self, path: str, page_type: type[Page[_Item]], filters: Json, **options: Any
    ) -> AsyncGenerator[_Item, None]:
        params = given(filters)
        while True:
            reply = await self._request("GET", path, params=params, **options)
            page = page_type.model_validate_json(reply.content)
            for item in page.items:
                yield item
            if page.next is None:
                return
            params["cursor"] = page.next

    async def _all(
        self, path: str, page_type: type[Page[_Item]], filters: Json, **options: Any
    ) -> list[_Item]:
        return [item async for item in self._pages(path, page_type, filters, **options)]

    @asynccontextmanager
    async def _stream(
        self, path: str, **options: Any
    ) -> AsyncIterator[tuple[httpx2.Response, AsyncIterator[httpx2.ServerSentEvent]]]:
        response = await self._request("GET", path, stream=True, **options)
        try:
            async with aclosing(self._http.messages(response)) as messages:
                yield response, messages
        finally:
            await self._http.release(response)

    async def _request(
        self, method: str, path: str, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                request = self._http.client.build_request(method, path, **options)
                response = await self._http.send(request, stream)
                if response.is_success:
                    return response
                error = ShunterError(_detail(response), response.status_code)
                if "X-Shunter-Task" in response.headers:  # It is that task's failure: no outage.
                    raise error
            except httpx2.TransportError as cause:
                error = ShunterError(f"Can't reach Shunter at {self._url}: {cause}")
            if error.status not in (None, 502, 503, 504) or time.monotonic() >= deadline:
                raise error
            await self._http.sleep(0.5)


def path_of(id: str, collection: str = "tasks") -> str:
    mark = "_" if id.startswith("_call-") else ""  # An outside call's scope.
    return f"/v1/{collection}/{mark}{_checked(id.removeprefix(mark))}"


def acting_for(client: str | None) -> dict[str, str]:
    return {} if client is None else {"X-Shunter-Client": _checked(client)}


def _checked(id: str) -> str:
    try:
        return check_id(id)
    except ValueError as error:
        raise ShunterError(f"{error}.", 422) from None


def quoted_path(collection: str, id: str) -> str:
    if not id.strip("."):
        raise ShunterError(f"{id!r} is not a valid id.", 422)
    return f"/v1/{collection}/{quote(id, safe='')}"


def given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _detail(response: httpx2.Response) -> str:
    if response.headers.get("content-type") == "application/problem+json":
        return str(response.json()["detail"])
    with suppress(ValueError, KeyError, TypeError):  # OpenAI's form, or else Ollama's.
        error = response.json()["error"]
        return str(error["message"] if isinstance(error, dict) else error)
    return f"{response.url} answered {response.status_code} {response.reason_phrase}."
