"""A2A's operations on Shunter's own tasks, so any replica can serve any of them."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager
from datetime import UTC
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext as Context
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import TaskState
from a2a.utils import errors
from fastapi import Request, Response

from shunter.base.parsing import parse_as
from shunter_schemas import ApprovalView, Json, NewMessage, TaskReference, TaskSelection, TaskView

from .. import problems
from . import a2a_messages as messages
from .a2a_answers import answer_in, how_to_answer, is_repeat
from .agent import Agent
from .following import Draft, Ended, NeedsAnswers, Progress
from .streams import REFUSALS

_USUAL_PAGE = 50


async def handle(agent: Agent, request: Request) -> Response:
    dispatcher = JsonRpcDispatcher(_Handler(agent), enable_v0_3_compat=True)
    return await dispatcher.handle_requests(request)


@contextmanager
def _as_a2a(conflict: type[errors.A2AError] = errors.InvalidParamsError) -> Iterator[None]:
    try:
        yield
    except REFUSALS as refusal:
        status, detail, _ = problems.explain(refusal)
        kinds: dict[int, type[errors.A2AError]] = {
            403: errors.InvalidRequestError,
            404: errors.TaskNotFoundError,
            409: conflict,
        }
        usual = errors.InvalidParamsError if status < 429 else errors.InternalError
        raise kinds.get(status, usual)(message=detail) from None


class _Handler(RequestHandler):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @validate_request_params
    async def on_message_send(
        self, params: types.SendMessageRequest, context: Context
    ) -> types.Task:
        with _as_a2a():
            id, after = await self._take(params)
            if not params.configuration.return_immediately:
                await self._until(id, after, NeedsAnswers, Ended)
            return await self._task(id)

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: Context
    ) -> AsyncGenerator[Event, None]:
        with _as_a2a():
            id, after = await self._take(params)
            async with aclosing(self._events(id, after, NeedsAnswers)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: Context
    ) -> AsyncGenerator[Event, None]:
        with _as_a2a():
            after = await self._agent.now()
            _check_open(await self._view(params.id))
            async with aclosing(self._events(params.id, after, Ended)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: Context) -> types.Task:
        with _as_a2a():
            return await self._task(params.id)

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: Context) -> types.Task:
        with _as_a2a(errors.TaskNotCancelableError):
            after = await self._agent.now()
            await self._agent.cancel((await self._view(params.id)).id)
            await self._until(params.id, after, Ended)
            return await self._task(params.id)

    @validate_request_params
    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: Context
    ) -> types.ListTasksResponse:
        states = [name for name, state in messages.STATES.items() if state == params.status]
        if params.status and not states:
            return types.ListTasksResponse(page_size=params.page_size or _USUAL_PAGE)
        fields = {
            "conversation": params.context_id and messages.conversation_of(params.context_id),
            "states": states,
            "cursor": params.page_token,
            "limit": params.page_size or _USUAL_PAGE,
        }
        if params.HasField("status_timestamp_after"):
            fields["open_since"] = params.status_timestamp_after.ToDatetime(UTC)
        with _as_a2a():
            which = parse_as(TaskSelection, {k: v for k, v in fields.items() if v})
            page = await self._agent.tasks(which)
            total = await self._agent.count_tasks(which)
        tasks = [messages.task_of(task) for task in page.items]
        if not params.include_artifacts:
            for task in tasks:
                task.ClearField("artifacts")
        return types.ListTasksResponse(
            tasks=tasks, next_page_token=page.next or "", page_size=which.limit, total_size=total
        )

    async def _take(self, params: types.SendMessageRequest) -> tuple[str, int]:
        """A message starts a task, answers what one waits for, or steers it."""
        agent, message = self._agent, params.message
        agent.check_may_follow()
        if params.configuration.HasField("task_push_notification_config"):
            await self._no_push(params, None)
        if not message.task_id:
            asked = messages.submission_of(params)
            return await agent.submit(asked, f"a2a/{asked.conversation}/{message.message_id}"), 0
        after = await agent.now()
        _check_open(task := await self._view(message.task_id))
        text, requests = messages.text_of(message), await agent.requests(task.id)
        if found := answer_in(text.strip(), messages.data_of(message), requests):
            request, answer = found
            if not is_repeat(request, answer):
                await agent.decide(request.id, answer)
        else:
            await agent.steer(task.id, parse_as(NewMessage, {"text": text}).text)
        return task.id, after

    async def _until(self, id: str, after: int, *kinds: type) -> None:
        async with aclosing(self._agent.updates(id, after)) as updates:
            async for update in updates:
                if isinstance(update, kinds):
                    return

    async def _events(self, id: str, after: int, until: type) -> AsyncGenerator[Event, None]:
        task, working = await self._agent.task(id), TaskState.TASK_STATE_WORKING
        ids: Json = {"task_id": id, "context_id": messages.context_of(task)}
        # It may have ended already, and a client would stop reading at that.
        first = types.TaskStatus(state=working)
        if until is Ended and (waiting := await self._agent.pending(id)):
            first = messages.status_of(task, self._asks(waiting))
        yield types.Task(id=id, context_id=ids["context_id"], status=first)
        async with aclosing(self._agent.updates(id, after, live=True)) as updates:
            async for update in updates:
                match update:
                    case Progress(line):
                        status = messages.status(task, working, line)
                        if until is Ended and (waiting := await self._agent.pending(id)):
                            status = messages.status_of(task, self._asks(waiting))
                        yield types.TaskStatusUpdateEvent(**ids, status=status)
                    case Draft(text, restarts):
                        more: Json = {"artifact": messages.draft(text), "append": not restarts}
                        yield types.TaskArtifactUpdateEvent(**ids, **more)
                    case NeedsAnswers(approvals):
                        status = messages.status_of(task, self._asks(approvals))
                        yield types.TaskStatusUpdateEvent(**ids, status=status)
                    case Ended(ended):
                        if answer := messages.artifact_of(ended):
                            yield types.TaskArtifactUpdateEvent(
                                **ids, artifact=answer, last_chunk=True
                            )
                        yield types.TaskStatusUpdateEvent(**ids, status=messages.status_of(ended))
                if isinstance(update, until):
                    return

    async def _view(self, id: str) -> TaskView:
        return await self._agent.task(parse_as(TaskReference, {"id": id}).id)

    async def _task(self, id: str) -> types.Task:
        task = await self._view(id)
        waiting = await self._agent.pending(id) if task.approvals else ()
        return messages.task_of(task, self._asks(waiting))

    def _asks(self, approvals: Sequence[ApprovalView]) -> list[Json]:
        return [
            each.model_dump(mode="json", exclude_none=True)
            | {"url": self._agent.link_to(each), "how_to_answer": how_to_answer(each)}
            for each in approvals
        ]

    async def _no_push(self, params: Any, context: Any) -> NoReturn:
        raise errors.PushNotificationNotSupportedError(message="Use Shunter's own webhooks.")

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: Context) -> NoReturn:
        raise errors.UnsupportedOperationError(message="There is no extended card.")


def _check_open(task: TaskView) -> None:
    if task.closed_at:
        fix = "Send a message with its contextId, and no taskId."
        raise errors.UnsupportedOperationError(message=f'Task "{task.id}" has ended. {fix}')
