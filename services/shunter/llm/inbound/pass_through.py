"""A call in its server's own protocol. The reply is read only for the money and the log."""

import base64
import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import aiohttp

from shunter.base.text import compact
from shunter.config.secrets import HIDDEN, is_placeholder
from shunter.prompting.tokens import TOO_LONG
from shunter.protocols.api import chunk
from shunter.protocols.ollama import BLOBS
from shunter.protocols.openai_other import FORM, UPLOADS
from shunter.protocols.reading import without_images
from shunter_schemas import Json

from ..calls.attempt import Exchange
from ..calls.gates import Demand
from ..faults import Fault, refused
from ..providers.server import DONE, ServerError, data_of, frames_of, is_stream
from ..replies.assembly import Assembly
from ..replies.checking import Reply, as_it_came
from .bodies import needs_usage
from .responder import Call
from .routes import goes_as_it_is_to_v1

_LARGEST_CONTEXT = 1_000_000
_FETCHED = re.compile(r'"file_(id|url)":|"type":"(item_reference|url|file)"')
"""A part that the provider fetches, and that may be of any size."""
_ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}


class PassThrough(Exchange):
    def __init__(self, call: Call, body: Json, ignored: list[str]) -> None:
        self._call = call
        chat = call.request.chat.model_copy(update={"sampling": call.api.sampling_of(body)})
        super().__init__(call.model, call.slot, chat, Assembly(verbatim=True), call.patience)
        self.body, self.ignored = body, ignored
        self._response: aiohttp.ClientResponse | None = None
        self._refusal: ServerError | None = None
        self._error: bytes | None = None
        self._hides_usage = needs_usage(call)
        may_bill = call.model.paid or not call.model.local
        if may_bill and (field := call.api.dialect.unpriced(self.body)):
            fix = f'Leave it out for model "{call.model.name}".'
            raise refused("unpriced", f"No budget can cover what {field} may cost. {fix}")

    @property
    def may_compact(self) -> bool:
        return '"compact' in compact(self.body.get("context_management"))

    @property
    def demand(self) -> Demand:
        """The chat is only what we understand of the body, so the body's own size counts too."""
        usual, text = super().demand, compact(self.body)
        asked = (self.body.get(name) for name in ("n", "best_of"))
        copies = max([1, *(count for count in asked if isinstance(count, int))])
        if isinstance(prompts := self.body.get("prompt"), list):
            copies *= max(sum(isinstance(each, str | list) for each in prompts), 1)
        cap = self.model.config.output_cap if self._call.api.generates else 0
        output = (usual.output or cap) * copies
        most = max(usual.most, len(without_images(text).encode()))
        if _FETCHED.search(text):
            most = max(most, self.model.config.context or _LARGEST_CONTEXT)
        if self.may_compact:
            most, output = 2 * most + output, 2 * output
        stores = '"cache_control"' in text
        return Demand(usual.likely, most, output, stores, stores and '"ttl"' in text)

    async def run(self) -> Reply:
        responder = self._call.responder
        try:
            async with aclosing(self.heard(self._frames())) as batches:
                async for batch in batches:
                    await self._pass_on(batch)
        except Fault as fault:
            await self._refuse(fault)
            raise
        assert self._response
        if self._error:
            await responder.end()
            raise self.fault_of(ServerError(self._error))
        if self.assembly.finish_reason is None:
            if is_stream(self._response) and self._call.api.generates:
                message = "The server sent no whole reply."
                raise Fault("request_failed", "incomplete", message, retry=False)
            self.assembly.add(chunk("stop"))
        await responder.end()
        return as_it_came(self.response)

    async def _frames(self) -> AsyncGenerator[list[bytes], None]:
        api, outside, server = self._call.api, self._call.request.outside, self.model.server
        assert server
        assert outside
        headers = (
            _ANTHROPIC_VERSION | outside.headers if api.dialect.protocol == "anthropic" else {}
        )
        method, path, content = self._request()
        try:
            async with server.open(method, path, headers=headers, **content) as response:
                self._response = response
                media_type = response.headers.get("content-type", "application/json")
                self._call.responder.start(response.status, media_type, self.ignored)
                if response.content_type.startswith("audio/"):
                    async for piece in response.content.iter_any():
                        yield [piece]
                    return
                self._call.responder.holding |= not is_stream(response)
                async for batch in frames_of(response):
                    yield batch
        except ServerError as error:
            self._refusal = error
            raise

    def _request(self) -> tuple[str, str, Json]:
        """The request's method, its path, and its content as aiohttp's arguments."""
        api, body = self._call.api, self.body
        if api.path == BLOBS and body["method"] == "HEAD":
            return "HEAD", f"{BLOBS}/{body['digest']}", {}
        if api.path == BLOBS:
            return "POST", f"{BLOBS}/{body['digest']}", {"data": self._call.link.upload()}
        to_v1 = goes_as_it_is_to_v1(self._call.request, self.model)
        return (
            "DELETE" if api.action == "delete" else "POST",
            f"v1/{api.path}" if to_v1 else api.path,
            {"data": _form(body)} if api.path in UPLOADS else {"json": body},
        )

    def _silence(self) -> float | None:
        """An upload, or the conversion of a large model, has no news for long."""
        return None if self._call.api.action == "create" else super()._silence()

    async def _pass_on(self, frames: list[bytes]) -> None:
        responder, live = self._call.responder, list[bytes]()
        for frame in frames:
            wanted = self._listen(frame)
            if (self.assembly.finish_reason or self._error) and not responder.holding:
                await responder.write(b"".join(live))
                responder.holding, live = True, []
            if wanted:
                live.append(self._without_key(frame) if self._error else frame)
        await responder.write(b"".join(live))

    def _listen(self, frame: bytes) -> bool:
        """Whether the frame is for the caller. One that we can't read is."""
        assert self._response
        if self._response.content_type.startswith("audio/"):
            return True
        if (data := data_of(frame, self._response)) == DONE:
            self.assembly.add(chunk(self.assembly.finish_reason or "stop"))
            return True
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            said = self._call.api.chunk_of(document := json.loads(data.decode()))
            if error := document.get("error") or said.get("error"):
                self._error = json.dumps({"error": error}).encode()
            self.assembly.add(said)
            return not (self._hides_usage and document["usage"] and not document["choices"])
        return True

    async def _refuse(self, fault: Fault) -> None:
        """A server's error goes back as it is, unless the caller would act on it wrongly."""
        error, responder = self._refusal, self._call.responder
        # The key that the server refuses is not the caller's; and servers word a long prompt each
        # in their own way, where clients know one.
        ollamas_own = self._call.api.dialect.protocol == "ollama" and not self.model.context_key
        reworded = fault.failure.code == TOO_LONG and not ollamas_own
        if error is None or error.status_code in (None, 401, 403) or reworded:
            return await responder.refuse(fault)
        media_type = error.headers.get("content-type", "application/json")
        body = self._without_key(error.body)
        return await responder.refuse(fault, error.status_code or 502, media_type, body)

    def _without_key(self, data: bytes) -> bytes:
        key = self.model.server and self.model.server.key
        return (
            data.replace(key.encode(), HIDDEN.encode()) if key and not is_placeholder(key) else data
        )


def _form(body: Json) -> aiohttp.FormData:
    form = aiohttp.FormData({"model": body["model"]}, default_to_multipart=True)
    for name, value in body[FORM]:
        if isinstance(value, str):
            form.add_field(name, value)
        else:
            data = base64.b64decode(value["data"])
            form.add_field(name, data, filename=value["name"], content_type=value["type"])
    return form
