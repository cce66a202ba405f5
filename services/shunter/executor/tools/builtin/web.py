"""`fetch_url`, which asks for each host and keeps away from private addresses."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

import httpx2

from shunter.base.addresses import allowed_addresses
from shunter.documents.kinds import kind_of
from shunter.tool_calls.arguments import host_in
from shunter_schemas import Artifact, Json, Traits
from shunter_schemas.limits import MAX_IMAGE_BYTES

from ...project import contents
from ..base import Result, ToolError
from ..function_tools import Text, Tools
from .files import Line

_MOST_REDIRECTS = 5
_TRAITS = Traits(
    read_only=False,
    harmless=True,
    action_type="external_write",
    target="It sends the address to that host. This allows all of the task's requests to it.",
    approved_once="host",
)


def web_tools(private_hosts: Collection[str], limit: int) -> Tools:
    tools = Tools()

    async def check(arguments: Json) -> None:
        """No name is looked up yet, as that would already tell its server something."""
        _parsed(arguments["url"])

    @tools.add(traits=_TRAITS, check=check)
    async def fetch_url(url: Text, start_line: Line = 1) -> Result:
        """Read a web page as text."""
        try:
            response, data = await _get(_parsed(url), private_hosts)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolError(f"The page can't be fetched: {error or type(error).__name__}") from None
        text = await _as_text(response, data, url)
        link = Artifact(kind="link", name=url, url=url, tool="fetch_url")
        return Result(text=contents.excerpt(text, url, start_line, None, limit), artifacts=(link,))

    return tools


def _parsed(text: str) -> httpx2.URL:
    """The host must be the very one that the approval names."""
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL as error:
        raise ToolError(f"That is no URL: {error}") from None
    if url.scheme not in ("http", "https") or url.userinfo or url.host != host_in(text):
        raise ToolError("Give an address that starts with https:// or http://, with no user in it.")
    return url


async def _get(url: httpx2.URL, private_hosts: Collection[str]) -> tuple[httpx2.Response, bytes]:
    for _ in range(_MOST_REDIRECTS):
        addresses = await allowed_addresses(url.raw_host.decode(), private_hosts)
        response, data = await _get_once(url, addresses)
        if not response.has_redirect_location:
            if not response.is_success:
                raise ToolError(f"The server says {response.status_code} {response.reason_phrase}.")
            return response, data
        if (target := _parsed(str(url.join(response.headers["location"])))).host != url.host:
            raise ToolError(f"The page has moved to another host. Fetch {target} if you need it.")
        url = target
    raise ToolError("The page redirects too often.")


async def _get_once(url: httpx2.URL, addresses: list[str]) -> tuple[httpx2.Response, bytes]:
    """Fetch the URL from an address that was checked, as a second look-up could give another."""
    headers = {"Host": url.netloc.decode(), "User-Agent": "shunter", "Accept-Encoding": "identity"}
    named = {"sni_hostname": url.raw_host.decode()}
    async with httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(), timeout=30) as http:
        try:
            request = http.build_request(
                "GET", url.copy_with(host=addresses[0]), headers=headers, extensions=named
            )
            response = await http.send(request, stream=True)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            if len(addresses) == 1:
                raise
            return await _get_once(url, addresses[1:])
        data = bytearray()
        async for chunk in response.aiter_bytes():
            data += chunk
            if len(data) > MAX_IMAGE_BYTES:
                break
        await response.aclose()
    return response, bytes(data)


async def _as_text(response: httpx2.Response, data: bytes, url: str) -> str:
    kind = kind_of(data, response.url.path, is_source=True)
    if "html" in response.headers.get("content-type", ""):
        kind = "html"
        if charset := response.charset_encoding:  # It stands over the page's own, as a BOM does.
            with suppress(LookupError):
                data = data.decode(charset, errors="replace").encode("utf-8-sig")
    if kind is None or kind == "image":
        return (await asyncio.to_thread(contents.text_in, data, url)).text
    document = await contents.document_in(data, url, kind)
    return f"[{document.gaps_in_words}]\n{document.text}" if document.gaps else document.text
