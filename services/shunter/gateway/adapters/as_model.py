"""The models `shunter` and `shunter/PROJECT`, for which a chat runs a task."""

import json
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from fastapi import HTTPException, Request, Response

from shunter.base.disconnects import Disconnected, unless_disconnected
from shunter.base.errors import Forbidden, Malformed, NotFound, suggest
from shunter.bus.queries import request_timeout
from shunter.protocols.api import Api
from shunter.protocols.ollama import action_of
from shunter.protocols.reading import read
from shunter_schemas import Json, TaskView
from shunter_schemas import Response as ModelResponse

from .. import problems
from ..auth.rights import Identity
from ..context import GatewayContext
from .agent import Agent
from .chats import submission_of
from .following import Ended, NeedsAnswers, Progress, Thinking, answer_of, error_of
from .streams import REFUSALS, abandon, task_stream

NAME = "shunter"
_PATHS = ("chat/completions", "responses", "messages", "api/chat", "api/generate")

OnSuccess = Callable[[str, bytes], Awaitable[None]]
"""Is given the scope of the call or the task, and the end of the reply."""


def is_agent(bus: GatewayContext, model: object) -> bool:
    """A configured model of that name wins."""
    name = model.removesuffix(":latest") if isinstance(model, str) else ""
    return name.partition("/")[0] == NAME and name not in bus.config.models


async def names_for(who: Identity, bus: GatewayContext) -> list[str]:
    if not (who.has("submit") and who.has("read")):
        return []
    async with request_timeout():
        projects = await bus.admission.projects.of(who.client)
    names = (NAME, *(f"{NAME}/{project}" for project in projects))
    return [
        name for name in names if is_agent(bus, name) and who.principal.may_use(name, free=True)
    ]


async def checked_name(who: Identity, bus: GatewayContext, model: str) -> str:
    if (name := model.removesuffix(":latest")) in (names := await names_for(who, bus)):
        return name
    if not names:
        needs = "a key with the roles submit and read, whose models include it"
        raise Forbidden(f'The model "{NAME}" runs tasks, so it needs {needs}.')
    raise NotFound(f'There is no model "{name[:200]}". {suggest(name[:200], names)}')


async def reply(
    agent: Agent, request: Request, api: Api, body: Json, fields: Json, on_success: OnSuccess | None
) -> Response:
    """`fields` are those of the task that come from the request's headers."""
    project = (await checked_name(agent.who, agent.bus, body["model"])).partition("/")[2]
    reading = read(api.request, body)
    if api.path not in _PATHS or reading.chat.completion:
        raise Malformed(f'model: "{NAME}" runs tasks, and takes only a chat.')
    if reading.problem:
        raise Malformed(reading.problem)
    if (action := action_of(api, body)) != api.action:
        loaded = _Reply(agent, api, body, "", None).whole(ModelResponse(finish_reason=action))
        return Response(loaded, media_type="application/json")
    shape = reading.chat.reply_schema
    fields = fields | {"result_schema": shape and shape.json_schema}
    fields |= {"project": project} if project else {}
    key = request.headers.get("idempotency-key")
    asked = await submission_of(agent, reading.chat.messages, fields)
    task = await agent.submit(asked, key, counted=True)

    async def hung_up() -> None:
        if not key:  # Nobody can ask for it again.
            await abandon(agent, task)

    # An SDK's own retry would run the task a second time.
    headers = {"X-Shunter-Task": task, "X-Should-Retry": "false"}
    headers |= {"X-Shunter-Ignored": "tools"} if reading.chat.tools else {}
    own = _Reply(agent, api, body, task, on_success, links_in_text=shape is None)
    if api.dialect.streams(body):
        options = {"media_type": api.dialect.media_type, "ping_message_factory": own.ping}
        return task_stream(agent, own.frames(), hung_up, headers=headers, **options)
    try:
        document = await unless_disconnected(request.receive, own.document(headers))
    except Disconnected:
        await hung_up()
        return Response(status_code=499)
    return Response(document, headers=headers, media_type="application/json")


class _Reply:
    """The answer comes whole, as a chat's protocol can't take back an attempt that broke off."""

    def __init__(
        self,
        agent: Agent,
        api: Api,
        body: Json,
        task: str,
        on_success: OnSuccess | None,
        links_in_text: bool = True,
    ) -> None:
        assert api.writer
        self._agent = agent
        self._dialect = api.dialect
        self._writer = api.writer(body, uuid.uuid4().hex)
        self._task = task
        self._on_success = on_success
        self._links_in_text = links_in_text and api.dialect.streams(body)
        self._text = self._reasoning = ""

    def ping(self) -> bytes:
        """Ollama's protocol has none, but a task may wait for a person for longer than a proxy."""
        if pings := self._dialect.pings(self._writer.body, self._writer.id):
            return pings.frame
        return b"".join(map(self._dialect.frame, self._writer.piece("", "")))

    def whole(self, response: ModelResponse) -> bytes:
        return json.dumps(self._writer.whole(response)).encode()

    async def frames(self) -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(self._pieces()) as pieces:
                async for documents in pieces:
                    yield b"".join(map(self._dialect.frame, documents))
        except REFUSALS as error:
            yield self._dialect.error_frame(*problems.explain(error)[:2], None)
            return
        end = b"".join(map(self._dialect.frame, self._writer.ending(self._response)))
        yield await self._kept(end + self._dialect.last_frame)

    async def document(self, headers: dict[str, str]) -> bytes:
        try:
            async for _ in self._pieces():
                pass
        except REFUSALS as error:
            raise HTTPException(*problems.explain(error)[:2], headers) from None
        return await self._kept(self.whole(self._response))

    async def _pieces(self) -> AsyncGenerator[list[Json], None]:
        told, live = set[str](), self._dialect.streams(self._writer.body)
        async with aclosing(self._agent.updates(self._task, live=live)) as updates:
            async for update in updates:
                match update:
                    case Progress(line):
                        in_a_line = self._reasoning and not self._reasoning.endswith("\n")
                        gap = "\n" if in_a_line else ""
                        yield self._piece(reasoning=f"{gap}{line}\n")
                    case Thinking(text):
                        yield self._piece(reasoning=text)
                    case NeedsAnswers(approvals):
                        for each in (each for each in approvals if each.id not in told):
                            told.add(each.id)
                            link = self._agent.link_to(each)
                            note = f"This waits for you at <{link}>: {each.description}\n\n"
                            yield self._piece(*((note, "") if self._links_in_text else ("", note)))
                    case Ended(task):
                        yield self._piece(_answer(task))

    def _piece(self, text: str = "", reasoning: str = "") -> list[Json]:
        self._text, self._reasoning = self._text + text, self._reasoning + reasoning
        return self._writer.piece(text, reasoning)

    @property
    def _response(self) -> ModelResponse:
        return ModelResponse(text=self._text, reasoning=self._reasoning, finish_reason="stop")

    async def _kept(self, end: bytes) -> bytes:
        if self._on_success:
            await self._on_success(self._task, end)
        return end


def _answer(task: TaskView) -> str:
    if (answer := answer_of(task)) is None:
        raise HTTPException(409 if task.state == "cancelled" else 502, error_of(task))
    return answer if task.result is None else json.dumps(task.result, ensure_ascii=False)
