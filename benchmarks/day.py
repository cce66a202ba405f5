"""A simulated day on a Tesla P40: chat, agents and background indexing, over three models."""

import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from shunter.cli.output import show_table
from shunter.config.models import GpuConfig
from shunter.llm.gpu.memory import GB
from shunter.llm.gpu.residents import ResidentModel, Typical
from shunter.llm.gpu.scheduler import schedule
from shunter.llm.gpu.state import Gpu

from .simulator import Policy, Request, Simulator, first_come_first_served, grouped_by_model

DAY = 24 * 3600
P40 = GpuConfig(vram_gb=24)
MODELS = {"30B": (21, 25), "14B": (12, 15), "embedder": (5, 10)}
"""Gigabytes, and seconds to load. The two smaller ones fit together."""
SHARES = {"chat": 0.2, "agent": 0.55, "index": 0.25}
POLICIES: dict[str, Policy] = {
    "Shunter": schedule,
    "first come": first_come_first_served,
    "grouped": grouped_by_model,
}
LOADS = (0.2, 0.4, 0.6, 0.8, 1.0)
HISTORIES = {"chat": 2000, "agent": 8000}
"""The tokens of a caller's prompt, on the days that have prompts to read."""
_TOKEN_SECONDS, _DISK_SECONDS = 0.004, 0.0001
_INDEXER_THREADS = 4

Caches: TypeAlias = Literal["none needed", "lost", "saved"]


@dataclass(frozen=True)
class Caller:
    """Makes its calls one after another."""

    kind: str
    model: str
    begins: float
    calls: tuple[tuple[float, float], ...]
    """The seconds of each, and of the pause after it."""


@dataclass(frozen=True)
class Outcome:
    swaps: int
    work_hours: float
    waits: dict[str, list[float]]
    goal_seconds: list[float]
    over_bound: int


def workload(load: float, seed: int = 1) -> list[Caller]:
    """Callers that arrive at random, with calls that add up to this share of the day."""
    chance, callers = random.Random(seed), []
    for kind, share in SHARES.items():
        left = DAY * load * share
        while left > 0:
            for caller in _visit(kind, chance):
                callers.append(caller)
                left -= sum(seconds for seconds, _ in caller.calls)
    return callers


def _visit(kind: str, chance: random.Random) -> Iterator[Caller]:
    def calls(
        model: str, count: int, seconds: tuple[float, float], pause: tuple[float, float]
    ) -> Caller:
        drawn = tuple((chance.uniform(*seconds), chance.uniform(*pause)) for _ in range(count))
        return Caller(kind, model, begins, drawn)

    begins = chance.uniform(0, DAY)
    if kind == "chat":
        yield calls("14B", chance.randint(1, 4), (8, 25), (30, 120))
    elif kind == "agent":
        model = "30B" if chance.random() < 0.75 else "14B"
        yield calls(model, chance.randint(4, 12), (5, 30), (0.2, 8))
    else:
        count = chance.randint(25, 100)
        for _ in range(_INDEXER_THREADS):
            yield calls("embedder", count, (0.3, 1), (0, 0.1))


def simulate(callers: list[Caller], policy: Policy, caches: Caches = "none needed") -> Outcome:
    residents = {
        name: ResidentModel(name, size * GB, load_time=Typical(1 + size))
        for name, (size, _) in MODELS.items()
    }
    for resident in residents.values():
        resident.keeps_prompts, resident.saves_prompts = True, caches == "saved"
        resident.save_rate.guess = resident.restore_rate.guess = _DISK_SECONDS
    bounds = P40.max_wait
    gpu = Gpu((P40.vram_gb or 0) * GB, bounds, list(residents.values()))
    load_seconds = {residents[name]: load for name, (_, load) in MODELS.items()}
    simulator = Simulator(gpu, load_seconds, policy, _TOKEN_SECONDS)
    kinds: dict[Request, str] = {}
    goal_seconds: list[float] = []

    def step(caller: Caller, index: int) -> None:
        if index == len(caller.calls):
            if caller.kind == "agent":
                goal_seconds.append(simulator.now - caller.begins)
            return
        seconds, pause = caller.calls[index]
        last, is_goal = index == len(caller.calls) - 1, caller.kind == "agent"
        request = Request(
            residents[caller.model],
            "background" if caller.kind == "index" else "foreground",
            seconds,
            # Shunter knows whether one of its own goals will call again, and not so of others.
            caller=str(id(caller)) if is_goal else None,
            back=not last if is_goal else None,
            then=partial(simulator.after, 0 if last else pause, partial(step, caller, index + 1)),
        )
        if caches != "none needed" and caller.kind in HISTORIES:
            request.thread, request.tokens = str(id(caller)), HISTORIES[caller.kind]
        kinds[request] = caller.kind
        simulator.ask(request)

    for caller in callers:
        simulator.after(caller.begins, partial(step, caller, 0))
    simulator.run(until=DAY)

    # A call that is still waiting at midnight counts with its wait so far.
    waits = {r: r.wait if r.starts else DAY - r.asked for r in simulator.requests}
    return Outcome(
        swaps=simulator.loads,
        work_hours=sum(r.seconds for r in simulator.requests if r.ended) / 3600,
        waits={kind: [w for r, w in waits.items() if kinds[r] == kind] for kind in SHARES},
        goal_seconds=goal_seconds,
        over_bound=sum(wait > bounds[request.priority] for request, wait in waits.items()),
    )


def run() -> None:
    """A simulated day on a P40, under three policies. Times are in seconds."""
    _show(LOADS, {name: (policy, "none needed") for name, policy in POLICIES.items()})
    print("\nWith histories to read:\n")
    ways: dict[str, tuple[Policy, Caches]] = {
        "Shunter, saving slots": (schedule, "saved"),
        "Shunter": (schedule, "lost"),
        "grouped": (grouped_by_model, "lost"),
    }
    _show(LOADS[:3], ways)


def _show(loads: tuple[float, ...], ways: dict[str, tuple[Policy, Caches]]) -> None:
    rows = []
    for load in loads:
        callers = workload(load)
        for name, (policy, caches) in ways.items():
            day = simulate(callers, policy, caches)
            chat, agent, index = day.waits.values()
            seconds = [statistics.median(chat), _p95(chat), max(chat), max(agent)]
            seconds += [statistics.median(day.goal_seconds), max(index)]
            work = f"{load:.0%}", name, day.swaps, f"{day.work_hours:.1f}"
            rows.append((*work, *map(round, seconds), day.over_bound))
    header = "LOAD,POLICY,SWAPS,WORK H,CHAT P50,P95,MAX,AGENT MAX,GOAL P50,INDEX MAX,OVER BOUND"
    show_table(header.split(","), rows)


def _p95(values: list[float]) -> float:
    return sorted(values)[math.ceil(len(values) * 0.95) - 1]
