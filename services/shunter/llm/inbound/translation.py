"""A call in another protocol than its server's. It goes through Shunter's own message model."""

import json
from contextlib import aclosing
from dataclasses import dataclass, field

from shunter.config.models import ModelConfig
from shunter.prompting.prompts import Prompts
from shunter.protocols.anthropic import budget_within
from shunter.protocols.api import UnusableReply, chunk
from shunter.protocols.reading import for_the_log, read
from shunter_schemas import Chat, Json, Message, RawToolCall, Response, Sampling

from ..calls.attempt import ProviderExchange
from ..calls.sampling import with_defaults
from ..faults import Fault
from ..providers import Completer, Embedder, Selective
from ..providers.openai_format import request_for
from ..replies import checking, schema_tools
from ..replies.assembly import Assembly
from ..replies.checking import Reply, as_it_came
from .defaults import without_clashes
from .live import LiveReply
from .responder import Call

_UNSEEN = "[The tool returned an image, but you can't see images.]"
_BROKEN_OFF = (None, "error", "abort", "malformed_call", "schema_enforcement_failed")
_THINK = {"openai": "reasoning_effort", "responses": "reasoning", "anthropic": "thinking"}


@dataclass(frozen=True)
class _Habit:
    """How a server reads a protocol that it is not called in."""

    joiner: str = "\n"
    """The text that is put between the parts of a message."""
    sampling: Json = field(default_factory=dict)
    """The sampling settings of a call that states none. They override the Modelfile's."""


_OPENAIS_SAMPLING = {"temperature": 1, "top_p": 1}
_OLLAMAS_OWN = {
    "chat/completions": _Habit("\n\n", _OPENAIS_SAMPLING),
    "completions": _Habit(
        sampling=_OPENAIS_SAMPLING | {"frequency_penalty": 0, "presence_penalty": 0}
    ),
    "responses": _Habit("", {"temperature": 1}),
    "messages": _Habit(""),
}
"""What Ollama's own /v1 does with a call, so that the model gets the same from Shunter."""


async def translation_of(call: Call, prompts: Prompts) -> "Translation":
    model, is_ollama = call.model, bool(call.model.config.ollama_base)
    habit = _OLLAMAS_OWN.get(call.api.path, _Habit()) if is_ollama else _Habit()
    reading = read(call.api.request, call.body, habit.joiner)
    config = without_clashes(model.config, reading.chat)
    chat, ignored = reading.chat, list(reading.ignored)
    # A tool has no way to know, and an error would end the caller's whole session.
    from_tools = any(message.images for message in chat.messages if message.role == "tool")
    if from_tools and await model.lacks("vision"):
        chat = chat.model_copy(update={"messages": tuple(map(_unseen, chat.messages))})
        ignored.append("images")
    if any(message.cache_control for message in chat.messages) and not config.takes_cache_marks:
        ignored.append("cache_control")
    if call.api.generates:
        sampling, changed = await _sampling(call, config, chat.sampling or Sampling(), habit)
        chat, ignored = chat.model_copy(update={"sampling": sampling}), ignored + changed
    elif chat.embedding:
        may_be_cut = call.may_be_cut and call.body.get("truncate") is not False
        how = chat.embedding.model_copy(update={"truncate": may_be_cut})
        chat = chat.model_copy(update={"embedding": how})
    adapted = bool(chat.tools) and config.native_tools is False
    by_choice = adapted and schema_tools.replies_by_choice(chat)
    chat = schema_tools.adapt(prompts, chat) if adapted else chat
    extra: Json = {"truncate": call.may_be_cut} if is_ollama else {}
    if config.options != model.config.options:
        extra["defaults"] = config.options
    return Translation(call, chat, extra, ignored, by_choice)


async def _sampling(
    call: Call, config: ModelConfig, asked: Sampling, habit: _Habit
) -> tuple[Sampling, list[str]]:
    """What is sent, and the caller's fields that it goes against. The config gives the defaults."""
    sampling, changed = await with_defaults(asked, call.model, config), []
    think = sampling.think
    if asked.think and not think:
        changed.append("think")
    limit = asked.max_tokens or call.model.default_limit
    if limit and config.max_output_tokens and limit > config.max_output_tokens:
        limit = config.max_output_tokens
        changed.append(call.api.dialect.limit_fields[-1])
    budget = asked.thinking_budget
    if limit and budget and budget >= limit:
        budget = budget_within(limit)
        if budget is None:
            think = None
    sampling = sampling.model_copy(
        update={"think": think, "max_tokens": limit, "thinking_budget": budget}
    )
    stated = {*config.options, *sampling.model_dump(exclude_none=True)}
    usual = {name: value for name, value in habit.sampling.items() if name not in stated}
    return sampling.model_copy(update=usual), changed


def _unseen(message: Message) -> Message:
    if not (message.images and message.role == "tool"):
        return message
    text = f"{message.content}\n{_UNSEEN}".strip()
    return message.model_copy(update={"content": text, "images": ()})


class Translation(ProviderExchange):
    def __init__(
        self, call: Call, chat: Chat, extra: Json, ignored: list[str], by_choice: bool
    ) -> None:
        """`extra` has fields for the provider that a chat can't hold."""
        assembly = Assembly(verbatim=not by_choice)
        super().__init__(call.model, call.slot, for_the_log(chat), assembly, call.patience)
        assert call.api.writer
        self._call = call
        self._by_choice = by_choice
        """Whether the tools are put as a schema, so the reply can be read only when whole."""
        self._writer = call.api.writer(call.body, call.id)
        self.body = request_for(chat, call.model.config) | call.slot.fields | extra
        if isinstance(provider := call.model.provider, Selective) and call.api.generates:
            ignored += provider.ignores(self.body)
        names = {"think": _THINK.get(call.api.dialect.protocol, "think")}
        names["thinking_budget"] = "thinking.budget_tokens"
        self.ignored = list(dict.fromkeys(names.get(name, name) for name in ignored))

    async def run(self) -> Reply:
        call, dialect = self._call, self._call.api.dialect
        call.responder.start(
            200, dialect.media_type if call.streams else "application/json", self.ignored
        )
        try:
            if self.chat.embedding:
                await call.responder.end(json.dumps(await self._embed()).encode())
                return Reply()
            response = await self._generate()
            if call.streams:
                await call.responder.end(
                    self._framed(self._writer.ending(response)) + dialect.last_frame
                )
            else:
                await call.responder.end(json.dumps(self._writer.whole(response)).encode())
        except UnusableReply as error:
            raise Fault("unparsable", "malformed_call", str(error), retry=False) from None
        except Fault as fault:
            await call.responder.refuse(fault)
            raise
        return as_it_came(response)

    async def _generate(self) -> Response:
        provider = self.model.provider
        complete = self.chat.completion and isinstance(provider, Completer) and provider.complete
        live = LiveReply(self._writer, self.assembly, streams_calls=self._call.streams)
        async with aclosing(self.heard((complete or provider.stream)(self.body))) as chunks:
            async for each in chunks:
                pieces = self.assembly.add(each)
                if not self._by_choice:
                    await self._write(live.follow(pieces))
        await self._write(live.end())
        self.assembly.end()  # Only a reply by choice has held any text back.
        if (response := self.response).finish_reason in _BROKEN_OFF:
            raise Fault(
                "request_failed", "incomplete", "The server sent no whole reply.", retry=False
            )
        return await self._chosen(response) if self._by_choice else response

    async def _chosen(self, response: Response) -> Response:
        reply = schema_tools.restore(checking.check(self.chat, response, ""), "")
        await self._write(self._writer.piece(reply.text, response.reasoning))
        calls = (
            RawToolCall(id="", name=c.name, arguments=json.dumps(c.arguments))
            for c in reply.tool_calls
        )
        return response.model_copy(update={"text": reply.text, "tool_calls": tuple(calls)})

    async def _embed(self) -> Json:
        provider, how = self.model.provider, self.chat.embedding
        assert isinstance(provider, Embedder)
        assert how
        texts, vectors, tokens = (
            [message.content for message in self.chat.messages],
            list[list[float]](),
            None,
        )
        if texts:
            async with self.listening():
                vectors, tokens = await provider.embed(texts, how, self.slot.num_ctx)
        usage = tokens and {"prompt_tokens": tokens, "completion_tokens": 0}
        self.assembly.add(chunk("stop") | {"usage": usage})
        if len(vectors) != len(texts):
            message = f"The server sent {len(vectors)} vectors for {len(texts)} texts."
            raise Fault("request_failed", "incomplete", message, retry=False)
        return self._writer.vectors(vectors, self.response)

    async def _write(self, documents: list[Json]) -> None:
        if self._call.streams:
            await self._call.responder.write(self._framed(documents))

    def _framed(self, documents: list[Json]) -> bytes:
        return b"".join(map(self._call.api.dialect.frame, documents))
