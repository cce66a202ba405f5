"""Runs golden tasks on a system of their own, in which nothing that needs approval gets it."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import get_args

from shunter.base.errors import SetupError, suggest
from shunter.base.paths import config_file
from shunter.client import Client, ShunterError
from shunter.config.loading import load_config
from shunter.replay.golden import Golden, Result
from shunter_schemas import ActionType, ApprovalRequested, Envelope
from shunter_schemas.approvals import CLOUD_USE

from .folder import Folder
from .system import Terminal, system

_SHARED = ("nats_url", "postgres_url", "redis_url", "gateway_url", "repositories_dir", "webhook")
_BUDGET = "An eval spends only what its --budget allows."
_DECLINED = "Nobody is there to allow this, or to answer."


def check(config: Path | None, goldens: Sequence[Golden]) -> None:
    """Find the user's mistakes before any task is run."""
    with _environment(SHUNTER_CONFIG=config):
        loaded, source = load_config(), config_file()
    for key in _SHARED:
        if getattr(loaded, key):
            fix = "Give --config a copy without it."
            raise SetupError(f"{source}: an eval has a system of its own, so no {key}. {fix}")
    for golden in goldens:
        if golden.project and golden.project not in loaded.projects:
            fix = suggest(golden.project, loaded.projects)
            raise SetupError(f'{source} has no project "{golden.project}". {fix}')


def evaluate(
    config: Path | None,
    goldens: Sequence[Golden],
    budget: Decimal,
    terminal: Terminal,
    on_event: Callable[[Envelope], None] = lambda _: None,
) -> Iterator[Result]:
    """The tasks run in turn, so that none is timed while it waits for another."""
    with (
        tempfile.TemporaryDirectory(prefix="shunter-eval-") as data,
        _environment(SHUNTER_CONFIG=config, SHUNTER_DATA_DIR=data),
        system(folder := Folder(), terminal, port=folder.port("eval")) as up,
        Client(str(up.running.status.url), up.running.defaults["admin_token"]) as client,
    ):
        everything = list(get_args(ActionType))
        client.change_settings({"require_approval": everything, "monthly_budget_usd": str(budget)})
        for number, golden in enumerate(goldens, 1):
            terminal.say(f"[{number}/{len(goldens)}] {golden.name}")
            yield _run(client, golden, on_event, may_spend=budget > 0)


def _run(
    client: Client, golden: Golden, on_event: Callable[[Envelope], None], *, may_spend: bool
) -> Result:
    id = client.submit(golden.text, project=golden.project, context=golden.context)
    deadline = threading.Timer(golden.max_seconds, _cancel, [client, id])
    deadline.start()
    events = []
    try:
        for _, event in client.events(id):
            events.append(event)
            on_event(event)
            if isinstance(request := event.data, ApprovalRequested):
                with suppress(ShunterError):  # The cancel may have come first.
                    _answer(client, request, may_spend=may_spend)
    finally:
        deadline.cancel()
    task = client.task(id)
    misses = tuple(golden.misses(task, events))
    return Result(
        name=golden.name,
        passed=not misses,
        misses=misses,
        answer=task.answer,
        seconds=(events[-1].time - events[0].time).total_seconds(),
        cost_usd=task.cost_usd,
    )


def _answer(client: Client, request: ApprovalRequested, *, may_spend: bool) -> None:
    """A budget has no other use than the cloud, so to give one is consent."""
    if request.action_type == CLOUD_USE and may_spend:
        client.decide(request.id, "approve", approver="eval")
    else:
        reason = _BUDGET if request.action_type in (CLOUD_USE, "cloud_spend") else _DECLINED
        client.decide(request.id, "reject", reason=reason, approver="eval")


def _cancel(client: Client, id: str) -> None:
    with suppress(ShunterError):  # It has just ended.
        client.cancel(id)


@contextmanager
def _environment(**paths: Path | str | None) -> Iterator[None]:
    """The workers find their config and their data through the environment."""
    before = dict(os.environ)
    os.environ.update({name: str(path) for name, path in paths.items() if path})
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
