"""The blocking client. It runs `AsyncClient`'s methods over HTTP that blocks."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from functools import partial, wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from ._async import AsyncClient
from ._http import BlockingHttp

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _NeverSuspending(AsyncClient):
    _Http = BlockingHttp


def _result(awaitable: Awaitable[_T]) -> _T:
    try:
        next(awaitable.__await__())
    except StopIteration as end:
        result: _T = end.value
        return result
    raise AssertionError("a blocking call has suspended")


def _items(source: AsyncGenerator[_T, None]) -> Iterator[_T]:
    try:
        while True:
            yield _result(anext(source))
    except StopAsyncIteration:
        return
    finally:
        _result(source.aclose())


def _blocking(
    method: Callable[Concatenate[AsyncClient, _P], Awaitable[_T]],
) -> Callable[Concatenate["Client", _P], _T]:
    @wraps(method)
    def call(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return _result(method(self._client, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, _P], AsyncGenerator[_T, None]],
) -> Callable[Concatenate["Client", _P], Iterator[_T]]:
    @wraps(method)
    def call(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Iterator[_T]:
        return _items(method(self._client, *args, **kwargs))

    return call


class Client:
    """Requests are repeated through an outage of up to `patience` seconds, and never act twice."""

    def __init__(
        self, url: str, token: str, *, client: str | None = None, patience: float = 30
    ) -> None:
        """A service key, or the admin token, acts for `client`."""
        self._client = _NeverSuspending(url, token, client=client, patience=patience)
        self._twin = partial(AsyncClient, url, token, client=client, patience=patience)

    def to_async(self) -> AsyncClient:
        """A new client of the same gateway, with the same token."""
        return self._twin()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)

    submit = _blocking(AsyncClient.submit)
    run = _blocking(AsyncClient.run)
    wait = _blocking(AsyncClient.wait)
    task = _blocking(AsyncClient.task)
    cancel = _blocking(AsyncClient.cancel)
    steer = _blocking(AsyncClient.steer)
    fork = _blocking(AsyncClient.fork)
    delete_task = _blocking(AsyncClient.delete_task)
    dead_letters = _iterating(AsyncClient.dead_letters)
    dead_letter = _blocking(AsyncClient.dead_letter)
    redrive = _blocking(AsyncClient.redrive)
    tasks = _iterating(AsyncClient.tasks)
    ai_log = _iterating(AsyncClient.ai_log)
    events = _iterating(AsyncClient.events)
    follow = _iterating(AsyncClient.follow)
    history = _iterating(AsyncClient.history)

    set_up_conversation = _blocking(AsyncClient.set_up_conversation)
    conversation = _blocking(AsyncClient.conversation)
    conversations = _iterating(AsyncClient.conversations)
    turns = _iterating(AsyncClient.turns)
    clear_conversation_project = _blocking(AsyncClient.clear_conversation_project)
    delete_conversation = _blocking(AsyncClient.delete_conversation)
    action = _blocking(AsyncClient.action)
    actions = _blocking(AsyncClient.actions)
    approvals = _iterating(AsyncClient.approvals)
    approval = _blocking(AsyncClient.approval)
    decide = _blocking(AsyncClient.decide)
    schedule = _blocking(AsyncClient.schedule)
    schedules = _blocking(AsyncClient.schedules)
    run_schedule = _blocking(AsyncClient.run_schedule)
    delete_schedule = _blocking(AsyncClient.delete_schedule)
    knowledge = _blocking(AsyncClient.knowledge)
    memories = _iterating(AsyncClient.memories)
    delete_memory = _blocking(AsyncClient.delete_memory)

    settings = _blocking(AsyncClient.settings)
    change_settings = _blocking(AsyncClient.change_settings)
    clients = _blocking(AsyncClient.clients)
    add_client = _blocking(AsyncClient.add_client)
    disable_client = _blocking(AsyncClient.disable_client)
    enable_client = _blocking(AsyncClient.enable_client)
    remove_client = _blocking(AsyncClient.remove_client)
    projects = _blocking(AsyncClient.projects)
    add_project = _blocking(AsyncClient.add_project)
    remove_project = _blocking(AsyncClient.remove_project)
    prune_branches = _blocking(AsyncClient.prune_branches)
    keys = _blocking(AsyncClient.keys)
    add_key = _blocking(AsyncClient.add_key)
    rotate_key = _blocking(AsyncClient.rotate_key)
    revoke_key = _blocking(AsyncClient.revoke_key)
    sign_in_link = _blocking(AsyncClient.sign_in_link)
    webhook_deliveries = _iterating(AsyncClient.webhook_deliveries)
    resend_webhook_delivery = _blocking(AsyncClient.resend_webhook_delivery)

    gpus = _blocking(AsyncClient.gpus)
    hold_gpu = _blocking(AsyncClient.hold_gpu)
    release_gpu = _blocking(AsyncClient.release_gpu)
    gpu_reports = _blocking(AsyncClient.gpu_reports)
    load_model = _blocking(AsyncClient.load_model)
    unload_model = _blocking(AsyncClient.unload_model)
    cancel_call = _blocking(AsyncClient.cancel_call)
    cancel_caller = _blocking(AsyncClient.cancel_caller)
    upload_file = _blocking(AsyncClient.upload_file)
    file = _blocking(AsyncClient.file)
    delete_file = _blocking(AsyncClient.delete_file)
    create_batch = _blocking(AsyncClient.create_batch)
    batch = _blocking(AsyncClient.batch)
    cancel_batch = _blocking(AsyncClient.cancel_batch)
    batches = _iterating(AsyncClient.batches)
    batch_results = _iterating(AsyncClient.batch_results)
    costs = _blocking(AsyncClient.costs)
    processes = _blocking(AsyncClient.processes)
    follow_processes = _iterating(AsyncClient.follow_processes)
