"""A checker that can't fail proves nothing."""

from contextlib import AsyncExitStack
from copy import deepcopy
from decimal import Decimal

import pytest

from benchmarks.chaos.checker import PROMISES, broken
from benchmarks.chaos.evidence import Evidence
from benchmarks.chaos.outside import KINDS, Outside
from benchmarks.chaos.trial import Target, Trial
from shunter.bus.requests import StreamRequests
from shunter.gateway.programs.port import ProgramPort
from shunter.repository.mirror import repositories_dir
from tests.support.stack import TOKEN

pytestmark = pytest.mark.slow

CLOSED, EFFECTS, CALLS, LINES, PROGRAMS, CHANGES, LOGGED, MONEY, HELD, READERS = PROMISES


@pytest.fixture
def trial(stack, postgres_url, redis_server, sandbox):
    async def trial(settle_seconds):
        """One task of each kind, each sent twice, and no fault."""
        evidence = Evidence(budget_usd=1)
        async with Outside(evidence).serving() as tables, AsyncExitStack() as ports:
            servers = {"postgres_url": postgres_url, "redis_url": redis_server.url}
            stack.configure(**tables, **servers)
            await stack.run()
            await stack.start("ailog", "coding")
            for name, program in stack.config.programs.items():
                port = ProgramPort(stack.http.app.state, stack.config, name)
                await ports.enter_async_context(port.listening(program.port))
            target = Target(
                [str(stack.http.base_url)],
                TOKEN,
                stack.config.nats_url,
                postgres_url,
                repositories_dir(stack.config),
            )
            await Trial(len(KINDS), 1, 0, settle_seconds, 120).run(
                target, evidence, lambda begun: begun.wait()
            )
        return evidence

    return trial


async def test_without_the_conditional_append_the_checker_fails(trial, monkeypatch):
    def unconditional(self, subject, payload, headers):
        headers = {name: value for name, value in headers.items() if "Expected" not in name}
        return publish(self, subject, payload, headers)

    publish = StreamRequests.publish
    monkeypatch.setattr(StreamRequests, "publish", unconditional)
    faults = broken(await trial(settle_seconds=5))
    assert any(fault.startswith("question-0 was opened 2 times") for fault in faults[CLOSED])


async def test_each_promise_is_kept_and_is_broken_by_what_it_rules_out(trial):
    sound = await trial(settle_seconds=90)
    assert (broken(sound), len(sound.effects), len(sound.ledger)) == ({}, 1, 1)

    def after(change):
        change(evidence := deepcopy(sound))
        return [*broken(evidence)]

    assert after(lambda e: e.accepted.append("lost")) == [CLOSED]
    assert after(lambda e: e.effects.append(e.effects[0])) == [EFFECTS]
    assert after(lambda e: e.effects[0].update(amount=11)) == [EFFECTS]
    assert after(lambda e: e.answers.clear()) == [EFFECTS]
    assert after(lambda e: e.replies.update({"call-6": "It is is done now."})) == [CALLS]
    assert after(lambda e: e.branches.update({next(iter(e.branches)): "first first"})) == [CHANGES]
    assert after(lambda e: e.branches.update({"another": "first second end\n"})) == [CHANGES]
    assert after(lambda e: e.batches[0][1].pop()) == [LINES]
    assert after(lambda e: e.batches[0][1].append(e.batches[0][1][0])) == [LINES]
    assert after(lambda e: e.jobs.append("lost")) == [PROGRAMS]
    rival = {"what": "began", "program": "rival", "id": "early"}
    assert after(lambda e: e.program_notes.insert(0, rival)) == [PROGRAMS]
    assert after(lambda e: e.ai_log[0].update(status="pending")) == [LOGGED]
    assert after(lambda e: e.model_requests.append("question-0")) == [LOGGED]
    assert after(lambda e: e.ledger[0].update(usd=Decimal("0.5"))) == [MONEY]
    assert after(lambda e: setattr(e, "budget_usd", 0.001)) == [MONEY]
    assert after(lambda e: e.held.append("A slot.")) == [HELD]
    assert after(lambda e: e.readers[0][1].reverse()) == [READERS]
    assert after(lambda e: e.readers[-1][1].pop(3)) == [READERS]
