"""A task's own call: Shunter sets its defaults, shows its text, and checks its reply."""

from collections.abc import Iterable
from contextlib import aclosing

from shunter.bus.log import Log
from shunter.engine.effects import Job
from shunter.prompting.prompts import Prompts
from shunter.prompting.tokens import cautious_tokens
from shunter_schemas import Chat, LlmRequested, Response, Sampling

from .. import decide
from ..catalog.models import Model
from ..faults import is_about_the_limit, refuses_images
from ..providers.openai_format import request_for
from ..replies import checking, schema_tools
from ..replies.assembly import Assembly, with_unopened_reasoning
from ..replies.checking import Reply
from .attempt import ProviderExchange
from .deltas import Deltas
from .gates import GpuSlot
from .images import with_images
from .sampling import with_defaults

_LEAST_LIMIT = 256


async def for_task(
    log: Log, prompts: Prompts, job: Job[LlmRequested], model: Model, slot: GpuSlot
) -> "TaskExchange":
    if decide.refused_tools(job.state, model.name):
        model.native_tools = False
    asked = job.request.chat
    # Only a schema makes a model call a tool everywhere: Ollama ignores `tool_choice`, llama.cpp
    # lets any text come first, and Anthropic refuses it while the model thinks.
    may_answer = asked.tool_choice != "required"
    native = bool(asked.tools) and may_answer and await model.has_native_tools()
    chat = decide.chat_to_send(prompts, job.request, job.state, native_tools=native)
    sampling = await with_defaults(chat.sampling or Sampling(), model, model.config)
    # Left without a limit, vLLM takes all the room that there is.
    unlimited = model.free and any(is_about_the_limit(r.failure) for r in decide.retries(job.state))
    limit = None if unlimited else _limit(chat, sampling.max_tokens, model)
    exchange = TaskExchange(log, job, model, slot, chat)
    if chat.has_images:
        earlier = (r.failure for r in decide.retries(job.state) if r.model == model.name)
        blind = any(map(refuses_images, earlier)) or await model.lacks("vision")
        exchange.sent = await with_images(log, job.lane.id, chat, sees=not blind)
        if blind:
            exchange.ignored.append("images")
    exchange.sampling = sampling.model_copy(update={"max_tokens": limit})
    return exchange


def _limit(chat: Chat, wanted: int | None, model: Model) -> int:
    """vLLM refuses a limit that the context has no room for. Ollama stops there by itself."""
    limit, context = min(wanted or 2**31, model.config.output_cap), model.config.context
    if context is None or model.config.ollama_base:
        return limit
    return min(limit, max(context - cautious_tokens(chat, above=context - limit), _LEAST_LIMIT))


class TaskExchange(ProviderExchange):
    def __init__(
        self, log: Log, job: Job[LlmRequested], model: Model, slot: GpuSlot, chat: Chat
    ) -> None:
        super().__init__(model, slot, chat, Assembly(), log.tuning.first_token_factor)
        self.sent = chat
        """The chat with its images' data, which the log doesn't repeat."""
        self._request = job.request
        self._deltas = Deltas(log, job)

    async def run(self) -> Reply:
        chat = self.sent.model_copy(update={"sampling": self.sampling})
        self.body = request_for(chat, self.model.config) | self.slot.fields
        try:
            async with aclosing(self.heard(self.model.provider.stream(self.body))) as chunks:
                async for chunk in chunks:
                    self._show(self.assembly.add(chunk))
        finally:
            self._show(self.assembly.end())
            await self._deltas.close()
        reply = checking.check(self.chat, self.response, self._request.call)
        if self.tools_as_schema:
            reply = schema_tools.restore(reply, self._request.call)
            schema_tools.require_no_call_in_answer(reply, self._request.chat)
        return reply

    @property
    def response(self) -> Response:
        return with_unopened_reasoning(self.assembly.response)

    @property
    def tools_as_schema(self) -> bool:
        asked = self._request.chat
        adapted = asked.tools and not self.chat.tools and self.chat.reply_schema
        return bool(adapted) and schema_tools.replies_by_choice(asked)

    def _show(self, pieces: Iterable[tuple[bool, str]]) -> None:
        channel = "internal" if self.tools_as_schema else self._request.channel
        for is_reasoning, text in pieces:
            self._deltas.add("reasoning" if is_reasoning else channel, text)
