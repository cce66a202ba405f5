"""The real scheduler, in simulated time."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.simulator import Request, Simulator
from shunter.llm.decide import MAX_PREEMPTIONS
from shunter.llm.gpu.residents import Call, ResidentModel, Typical
from shunter.llm.gpu.scheduler import schedule
from shunter.llm.gpu.state import Gpu, Load, Preempt, Start, Unload
from shunter.llm.gpu.tally import Tally
from shunter.llm.gpu.waits import explain

FOREGROUND, BACKGROUND = "foreground", "background"
BOUNDS = {FOREGROUND: 120, BACKGROUND: 600}


def model(name, size=20, load=10, **options):
    return ResidentModel(name, size, load_time=Typical(load), **options)


def gpu_with(*residents, capacity=24):
    gpu = Gpu(capacity, BOUNDS, list(residents))
    return Simulator(gpu, {resident: resident.load_time.guess for resident in residents})


def ask(sim, resident, at=0, seconds=5, priority=FOREGROUND, **options):
    request = Request(resident, priority, seconds, **options)
    sim.after(at, partial(sim.ask, request))
    return request


def agent(sim, resident, calls, *, known=True, pause=1, seconds=2, priority=FOREGROUND, at=0):
    if calls:
        rest = partial(
            agent, sim, resident, calls - 1, known=known, pause=pause, seconds=seconds,
            priority=priority, at=pause,
        )  # fmt: skip
        who = {"caller": resident.name, "back": calls > 1} if known else {"back": None}
        ask(sim, resident, at, seconds, priority, then=rest, **who)


def waits_at(sim, time):
    sim.run(until=time)
    return [wait for _, wait in explain(sim.gpu, schedule(sim.gpu, sim.now), sim.now)]


def test_two_agents_on_two_models_of_which_one_fits_take_turns_as_wholes():
    for known in (True, False):
        sim = gpu_with(a := model("a"), b := model("b"))
        agent(sim, a, 6, known=known)
        agent(sim, b, 6, known=known)
        sim.run()
        assert sim.loads == 2


def test_a_hold_ends_at_once_when_the_caller_is_known_to_be_done():
    sim = gpu_with(a := model("a"), b := model("b"))
    first, second = ask(sim, a, back=False), ask(sim, b, at=1)
    sim.run()
    assert second.starts == [first.ended + 1 + 10]


def test_a_hold_lasts_no_longer_than_swapping_out_and_in_again():
    sim = gpu_with(a := model("a"), b := model("b"))
    first, second = ask(sim, a, caller="gone", back=True), ask(sim, b, at=1)
    sim.run()
    assert second.starts == [first.ended + 2 * 10 + 1 + 10]


def test_a_caller_is_not_held_up_by_its_own_hold():
    sim = gpu_with(a := model("a"), b := model("b"))
    ask(sim, a, caller="task", back=True)
    second = ask(sim, b, at=16, caller="task")
    sim.run()
    assert second.wait == 1 + 10


def test_holds_stop_for_a_program_that_alternates_between_two_models():
    sim = gpu_with(*(models := [model("a"), model("b")]))

    def alternate(n):
        if n < 8:
            ask(sim, models[n % 2], at=0.1, back=None, then=partial(alternate, n + 1))

    alternate(0)
    sim.run()
    assert [round(request.wait) for request in sim.requests[3:]] == [11] * 5


@pytest.mark.parametrize(("pause", "waits"), [(60, range(31, 34)), (1, range(100, 120))])
def test_someone_who_chats_interrupts_an_agent_sooner_than_another_agent_does(pause, waits):
    sim = gpu_with(a := model("a"), b := model("b"))
    agent(sim, b, 4, known=False, pause=pause)
    agent(sim, a, 1000, at=300)
    call = ask(sim, b, at=400, back=None)
    sim.run(until=600)
    assert int(call.wait) in waits


def test_under_overload_a_turn_lasts_as_long_as_the_longest_wait():
    sim = gpu_with(a := model("a"), b := model("b"))
    for resident in (a, b) * 40:
        agent(sim, resident, 1000, seconds=5)
    sim.run(until=3000)
    assert sim.loads <= 2 + 3000 / (10 + 1 + BOUNDS[FOREGROUND])


def test_models_that_fit_together_stay_together():
    sim = gpu_with(a := model("a", 12), b := model("b", 5))
    agent(sim, a, 5)
    agent(sim, b, 5, priority=BACKGROUND)
    sim.run()
    assert (sim.loads, sim.gpu.used) == (2, 17)


def test_the_model_that_is_cheapest_to_bring_back_is_evicted():
    slow, quick, new = model("slow", 10, load=30), model("quick", 10, load=3), model("new", 10)
    sim = gpu_with(slow, quick, new)
    for at, resident in ((0, slow), (50, quick), (60, new)):
        ask(sim, resident, at)
    sim.run()
    assert sim.gpu.present == [slow, new]


def test_a_fixed_resident_is_never_evicted():
    fixed = model("vllm", 10, fixed=True, phase="loaded")
    sim = gpu_with(fixed, a := model("a", 10), b := model("b", 10))
    ask(sim, a), ask(sim, b)
    sim.run()
    assert sim.gpu.present == [fixed, b]


def test_a_foreground_call_preempts_and_overtakes_background_calls():
    sim = gpu_with(a := model("a"))
    backlog = [ask(sim, a, seconds=60, priority=BACKGROUND) for _ in range(20)]
    chat = ask(sim, a, at=30)
    sim.run()
    assert chat.wait < 1
    assert len(backlog[0].starts) == 2


def test_a_background_call_is_preempted_a_bounded_number_of_times():
    sim = gpu_with(a := model("a"))
    long = ask(sim, a, seconds=60, priority=BACKGROUND)
    for n in range(1, 20):
        ask(sim, a, at=n * 20, seconds=1)
    sim.run()
    assert len(long.starts) == MAX_PREEMPTIONS + 1


def test_an_overdue_background_backlog_never_hides_a_foreground_call():
    sim = gpu_with(a := model("a"))
    for _ in range(250):
        ask(sim, a, seconds=10, priority=BACKGROUND)
    chat = ask(sim, a, at=3 * BOUNDS[BACKGROUND] + 3)
    sim.run(until=4 * BOUNDS[BACKGROUND])
    assert chat.wait < 1


def test_clients_take_turns():
    sim = gpu_with(a := model("a"))
    for client in ["greedy"] * 4 + ["modest"] * 2:
        ask(sim, a, client=client)
    sim.run()
    served = [r.client[0] for r in sorted(sim.requests, key=lambda r: r.starts)]
    assert "".join(served) == "gmgmgg"


def test_a_wait_has_its_position_its_reason_and_its_length():
    sim = gpu_with(a := model("a", call_time=Typical(5)), b := model("b"))
    requests = [ask(sim, a), ask(sim, a), ask(sim, a), ask(sim, b, at=10)]
    waits = waits_at(sim, 10.5)
    assert [(wait.position, wait.cause) for wait in waits] == [
        (1, "slot"),
        (2, "slot"),
        (3, "memory"),
    ]
    assert waits[2].reason == 'Model "b" needs the memory that "a" is using.'
    sim.run()
    for wait, request in zip(waits, requests[1:], strict=True):
        assert abs(10 + wait.expected_wait_seconds - request.starts[0]) <= 1


def test_a_wait_for_a_held_model_says_so():
    sim = gpu_with(a := model("a"), b := model("b"))
    ask(sim, a, caller="task", back=True), ask(sim, b, at=1)
    (wait,) = waits_at(sim, 17)
    assert (wait.cause, '"a", held for a caller' in wait.reason) == ("held", True)


def talker(sim, resident, name, calls, *, at=0, back=None, pause=0.3, tokens=1500):
    """A hundred tokens of its history take a second to read, and so does each reply."""
    if calls:
        same = {"back": back, "pause": pause, "tokens": tokens}
        rest = partial(talker, sim, resident, name, calls - 1, at=pause, **same)
        ask(sim, resident, at, 1, then=rest, thread=name, tokens=tokens, back=back and calls > 1)


@pytest.mark.parametrize("models", [1, 2])
@pytest.mark.parametrize("back", [None, True])
def test_two_agents_with_long_histories_have_each_read_once(models, back):
    sim = gpu_with(*(residents := [model(name, load=1) for name in "ab"[:models]]))
    for name, resident in zip("xy", residents * 2, strict=False):
        talker(sim, resident, name, 10, back=back)
    sim.run()
    in_turn = 2 * (15 + 10 + 9 * 0.3) + 2 * models - 1
    assert (sim.prompts_read, sim.loads) == (2, models)
    assert max(request.ended for request in sim.requests) < 1.05 * in_turn


@pytest.mark.parametrize("tokens", [200, 500])
def test_agents_whose_histories_are_read_quickly_still_have_each_read_once(tokens):
    sim = gpu_with(a := model("a", load=1))
    for name in "xyz":
        talker(sim, a, name, 5, pause=0.8, tokens=tokens)
    sim.run()
    assert sim.prompts_read == 3


def test_under_overload_a_turn_pays_for_the_histories_that_it_has_read():
    sim = gpu_with(*(residents := [model(name, keeps_prompts=True) for name in "ab"]))
    for name, resident in zip("uvwxyz", residents * 3, strict=True):
        talker(sim, resident, name, 50, tokens=5000)
    sim.run()
    assert sim.prompts_read <= 2 * 6


def test_an_endless_agent_keeps_its_slot_for_ten_readings_and_the_wait_counts_down():
    sim = gpu_with(a := model("a", load=1))
    sim.gpu.max_wait = {FOREGROUND: 300, BACKGROUND: 600}
    talker(sim, a, "x", 1000)
    other = ask(sim, a, at=20, thread="y", tokens=1500)
    told = [(waits_at(sim, time)[-1].expected_wait_seconds, sim.now) for time in (50, 100, 150)]
    sim.run(until=400)
    assert 150 <= other.wait <= 152
    assert all(abs(now + seconds - other.starts[0]) < 2 for seconds, now in told)


@pytest.mark.parametrize("agents_before", ["", "wxyz"])
def test_prompts_that_have_no_sequel_lose_at_most_a_tenth_to_holds(agents_before):
    sim = gpu_with(a := model("a", load=1))
    for name in agents_before:
        talker(sim, a, name, 3, pause=0.8, tokens=500)
    calls = [ask(sim, a, 100, 1, thread=str(n), tokens=500, back=None) for n in range(20)]
    sim.run()
    assert max(call.ended for call in calls) - calls[0].starts[0] <= 1.1 * 20 * (5 + 1)


def test_a_foreground_call_takes_the_slot_that_is_kept_for_a_background_agent():
    sim = gpu_with(a := model("a", load=1))
    ask(sim, a, seconds=1, priority=BACKGROUND, thread="x", tokens=1500, back=True)
    chat = ask(sim, a, at=18)
    sim.run()
    assert chat.wait == 0


def test_a_long_prompt_waits_while_someone_types_and_not_for_an_occasional_chat():
    def background_starts(pause):
        sim = gpu_with(a := model("a", load=1))
        agent(sim, a, 10, known=False, pause=pause, seconds=0.2)
        late = ask(sim, a, at=2 * pause, seconds=1, priority=BACKGROUND, thread="x", tokens=1500)
        sim.run()
        return late.starts, max(call.ended for call in sim.requests if call is not late)

    (start,), typing_ends = background_starts(pause=2)
    assert typing_ends < start < typing_ends + 9
    assert background_starts(pause=60)[0][0] == 120


@pytest.mark.parametrize(
    ("calls", "seconds", "tokens", "wait"),
    [
        (10, 0.1, 300, (20, 30)),
        (100, 0.1, 300, (60, 62)),
        (10, 2, 300, (0, 4)),
        (10, 0.1, 20, (0, 2)),
    ],
)
def test_a_prompt_that_fits_a_typists_pauses_waits_only_if_it_would_be_noticed(
    calls, seconds, tokens, wait
):
    sim = gpu_with(a := model("a", load=1))
    agent(sim, a, calls, known=False, pause=3, seconds=seconds)
    late = ask(sim, a, at=9, seconds=1, priority=BACKGROUND, thread="x", tokens=tokens)
    sim.run()
    assert wait[0] <= late.starts[0] - 9 <= wait[1]


def test_models_that_fit_beside_a_lease_swap_while_a_larger_one_waits():
    lease, big = model("lease", 12, load=0, lease=True), model("big")
    sim = gpu_with(lease, big, a := model("a", 10), b := model("b", 10))
    held = ask(sim, lease, seconds=5000, priority=BACKGROUND, preemptible=False)
    late, small = ask(sim, big, at=1), [ask(sim, a, at=500), ask(sim, b, at=600)]
    sim.run()
    assert (late.starts[0] > held.ended, max(call.wait for call in small)) == (True, 11)


@given(
    load=st.integers(1, 30),
    seconds=st.integers(1, 20),
    callers=st.integers(1, 4),
    slots=st.integers(1, 3),
    at=st.integers(0, 200),
    priority=st.sampled_from([FOREGROUND, BACKGROUND]),
)
@settings(max_examples=40)
def test_behind_endless_calls_for_one_model_another_runs_within_its_longest_wait(
    load, seconds, callers, slots, at, priority
):
    sim = gpu_with(a := model("a", load=load, slots=slots), b := model("b", load=load))
    for _ in range(callers):
        agent(sim, a, 10_000, pause=0, seconds=seconds)
    other = ask(sim, b, at=load + seconds + at, priority=priority)
    sim.run(until=load + seconds + at + BOUNDS[priority] + 1)
    assert other.wait <= BOUNDS[priority]


MODELS = st.lists(
    st.tuples(st.integers(1, 20), st.integers(1, 3), st.integers(1, 20)), min_size=1, max_size=5
)
CALLS = st.lists(
    st.fixed_dictionaries(
        {
            "model": st.integers(0, 5),
            "lease": st.none() | st.none() | st.none() | st.integers(1, 20),
            "preemptible": st.booleans(),
            "thread": st.sampled_from([None, "p", "q", "r"]),
            "tokens": st.sampled_from([10, 1000]),
            "at": st.integers(0, 120),
            "seconds": st.integers(1, 40),
            "priority": st.sampled_from([FOREGROUND, BACKGROUND]),
            "client": st.sampled_from("xyz"),
            "caller": st.sampled_from([None, "t1", "t2"]),
            "back": st.sampled_from([None, True, False]),
            "cancel": st.none() | st.none() | st.integers(0, 60),
        }
    ),
    min_size=5,
    max_size=30,
)


@given(MODELS, CALLS)
@settings(max_examples=150)
def test_it_never_overcommits_memory_starves_a_call_or_leaks_a_slot(shapes, calls):
    residents = [model(str(n), size, load, slots=s) for n, (size, s, load) in enumerate(shapes)]
    sim = gpu_with(*residents, model("fixed", 4, fixed=True, phase="loaded"))
    gpu, kept, models = sim.gpu, [], list(sim.gpu.residents)

    def check(action):
        moving = [t for t in gpu.residents if t.phase in ("loading", "unloading")]
        match action:
            case Start(call):
                assert call.resident.phase == "loaded"
                assert len(gpu.runs_on(call.resident)) < call.resident.slots
            case Load(resident):
                assert (resident.phase, moving) == ("unloaded", [])
                assert gpu.used + resident.size <= gpu.capacity
            case Unload(resident):
                assert (resident.phase, resident.fixed, moving) == ("loaded", False, [])
                assert not gpu.runs_on(resident)
            case Preempt(call):
                assert (call.priority, call.preemptible) == (BACKGROUND, True)

    sim.on_action = check
    for call in map(dict, calls):
        cancel, resident = call.pop("cancel"), models[call.pop("model") % len(models)]
        if size := call.pop("lease"):
            gpu.residents.append(resident := model("lease", size, 0, lease=True))
        request = ask(sim, resident, **call)
        if cancel is None:
            kept.append(request)
        else:
            sim.after(call["at"] + cancel, partial(sim.cancel, request))
    sim.run(until=20_000)

    assert all(request.ended for request in kept)
    assert (gpu.waiting, gpu.running) == ({}, {})


@pytest.mark.parametrize("saves", [True, False])
def test_a_chat_goes_at_once_only_if_the_swap_loses_no_cache(saves):
    sim = gpu_with(a := model("a", load=1, saves_prompts=saves), b := model("b", load=1))
    agent(sim, a, 30, known=False)
    chat = ask(sim, b, at=10, back=None)
    sim.run()
    longest = 2 + 1 + 1  # The agent's call, the unload and the load.
    assert (chat.wait <= longest) == saves


def batch(sim, resident, count, seconds=3, window=3):
    """Lines as a gateway sends them: each that ends lets the next one go."""
    lines = [Request(resident, BACKGROUND, seconds, back=n + window < count) for n in range(count)]
    for line, later in zip(lines, lines[window:], strict=False):
        line.then = partial(sim.after, 0.01, partial(sim.ask, later))
    for line in lines[:window]:
        sim.ask(line)
    return lines


@given(MODELS, st.lists(st.integers(1, 25), min_size=5, max_size=5))
@settings(max_examples=40)
def test_a_batch_loads_each_of_its_models_once(shapes, counts):
    residents = [model(str(n), size, load, slots=s) for n, (size, s, load) in enumerate(shapes)]
    sim = gpu_with(*residents)
    lines = [
        line
        for resident, count in zip(residents, counts, strict=False)
        for line in batch(sim, resident, count, window=resident.slots + 2)
    ]
    sim.run()
    assert (sim.loads, all(line.ended for line in lines)) == (len(residents), True)


JOBS = st.lists(
    st.fixed_dictionaries(
        {
            "program": st.integers(0, 1),
            "at": st.integers(0, 120),
            "seconds": st.integers(1, 200),
            "priority": st.sampled_from([FOREGROUND, BACKGROUND]),
            "calls": st.none() | st.integers(0, 5),
        }
    ),
    min_size=1,
    max_size=6,
)


@given(MODELS, st.tuples(st.integers(1, 24), st.integers(1, 24)), JOBS, CALLS, st.booleans())
@settings(max_examples=150)
def test_programs_batches_and_calls_all_end_and_only_a_jobs_own_call_borrows_memory(
    shapes, sizes, jobs, calls, preloads
):
    models = [model(str(n), size, load, slots=s) for n, (size, s, load) in enumerate(shapes)]
    programs = [model(f"p{n}", size, 0, program=True, slots=64) for n, size in enumerate(sizes)]
    models[0].preload, programs[0].usual_keep_seconds = preloads, 30
    sim = gpu_with(*models, *programs)
    gpu = sim.gpu

    def check(action):
        match action:
            case Start(call):
                assert call.resident.phase == "loaded"
                assert call.resident.lender is None or gpu.lender_of(call)
            case Load(resident, lender=None):
                assert gpu.used + resident.size <= gpu.capacity
            case Load(lender=lender):
                assert gpu.runs_on(lender)
            case Unload(resident):
                assert not gpu.runs_on(resident)
            case Preempt(call):
                assert not call.resident.program

    sim.on_action = check
    requests = batch(sim, models[-1], 10)
    for job in jobs:
        inner = job["calls"] is not None and Request(
            models[job["calls"] % len(models)], FOREGROUND, 2
        )
        timing = job["at"], job["seconds"], job["priority"]
        own = {"preemptible": False, "calls_in_mid_job": inner or None, "back": None}
        requests.append(ask(sim, programs[job["program"]], *timing, **own))
    for call in calls:
        timing = call["at"], call["seconds"], call["priority"]
        requests.append(ask(sim, models[call["model"] % len(models)], *timing, back=call["back"]))
    sim.run(until=50_000)

    assert all(request.ended for request in requests)
    assert (gpu.waiting, gpu.running, gpu.used <= gpu.capacity) == ({}, {}, True)


def test_a_wait_blames_only_what_must_leave():
    small, large = model("small", 2), model("large", 14)
    lease, wanted = model("train", 2, 0, lease=True), model("wanted", 12)
    sim = gpu_with(small, large, lease, wanted)
    for resident in (small, large, lease):
        ask(sim, resident, seconds=1000, preemptible=False)
    ask(sim, wanted, at=50)
    for time in (55, 200):
        (wait,) = waits_at(sim, time)
        assert wait.reason == 'Model "wanted" needs the memory that "large" is using.'


def test_a_hold_counts_as_a_saving_only_if_another_call_waited_for_it():
    def saved(*, is_contested):
        resident, other = model("a", phase="loaded", cold_rate=Typical(0.01)), model("b")
        gpu = Gpu(24, BOUNDS, [resident, other])
        tally = Tally(gpu)
        first, second = (
            Call(resident, FOREGROUND, "c", t, "task", False, "t", 900) for t in (0, 2)
        )
        gpu.arrived(first, 0)
        gpu.apply(Start(first), 0)
        gpu.finished(first, 1, back=True)
        if is_contested:
            gpu.arrived(Call(other, FOREGROUND, "c", 1), 1)
        tally.note_contested_holds(schedule(gpu, 1), 1)
        tally.came_back(second, gpu.arrived(second, 2))
        totals, _ = tally.take()
        return totals.holds, totals.held_tokens, totals.held_seconds

    assert (saved(is_contested=True), saved(is_contested=False)) == ((1, 900, 9), (0, 0, 0))


@pytest.mark.parametrize(("new_tokens", "gaps"), [(500, [0, 2, 4, 6]), (20, [0, 0, 0, 0])])
def test_a_batchs_long_prompts_are_read_one_at_a_time_and_its_cached_ones_together(
    new_tokens, gaps
):
    gpu = Gpu(24, BOUNDS, [resident := model("a", phase="loaded", slots=4)])
    lines = [Call(resident, BACKGROUND, "c", 0, tokens=520, in_batch=True) for _ in range(4)]
    gpu.note_reading(lines[0], new_tokens, 2)
    for line in lines:
        gpu.arrived(line, 0)
    now = 0
    while gpu.waiting:
        for action in (plan := schedule(gpu, now)).actions:
            gpu.apply(action, now)
        now = plan.again_at
    assert [run.started for run in gpu.running.values()] == gaps
