"""The client's HTTP requests, with their retries."""

import time
from collections.abc import Iterator
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx2

from shunter_schemas import (
    Json,
    Model,
    Page,
    check_id,
)

_Item = TypeVar("_Item", bound=Model)
SILENCE = 35  # The gateway pings an idle stream, so this much silence is a dead connection.


class ShunterError(Exception):
    """The gateway refused a request, or can't be reached (then `status` is None)."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Transport:
    def __init__(
        self, url: str, token: str, *, client: str | None = None, patience: float = 30
    ) -> None:
        """A service key, or the admin token, acts for `client`."""
        self._url = url
        self._patience = patience
        self._http = httpx2.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}", **acting_for(client)},
            timeout=SILENCE,
            # A proxy from the environment can't reach this machine's loopback.
            trust_env=httpx2.URL(url).host not in ("127.0.0.1", "localhost", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _pages(
        self, path: str, page_type: type[Page[_Item]], filters: Json, **options: Any
    ) -> Iterator[_Item]:
        params = given(filters)
        while True:
            reply = self._request("GET", path, params=params, **options)
            page = page_type.model_validate_json(reply.content)
            yield from page.items
            if page.next is None:
                return
            params["cursor"] = page.next

    def _request(
        self, method: str, path: str, *, stream: bool = False, **options: Any
    ) -> httpx2.Response:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                request = self._http.build_request(method, path, **options)
                response = self._http.send(request, stream=stream)
                if response.is_success:
                    return response
                response.read()
                error = ShunterError(_detail(response), response.status_code)
                if "X-Shunter-Task" in response.headers:  # It is that task's failure: no outage.
                    raise error
            except httpx2.TransportError as cause:
                error = ShunterError(f"Can't reach Shunter at {self._url}: {cause}")
            if error.status not in (None, 502, 503, 504) or time.monotonic() >= deadline:
                raise error
            time.sleep(0.5)


def path_of(id: str, collection: str = "tasks") -> str:
    mark = "_" * id.startswith("_call-")  # An outside call's scope.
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
    return f"{response.url} answered {response.status_code} {response.reason_phrase}."
