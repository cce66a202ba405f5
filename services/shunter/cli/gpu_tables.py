"""A GPU's status and its report, as tables."""

from collections import Counter
from collections.abc import Sequence

from shunter.view.gpus import by_caller, figures_of, holder_of
from shunter.view.text import duration
from shunter_schemas import GpuCall, GpuModel, GpuReport, GpuView

from .output import show, show_fields, show_table


def show_gpu(gpu: GpuView) -> None:
    memory = f"{gpu.used_gb:.1f} of {gpu.vram_gb:g} GB used, " if gpu.vram_gb else ""
    memory += f"{gpu.other_gb:.1f} GB held by other programs, " if gpu.other_gb else ""
    owner = f"run by {gpu.owner}" if gpu.owner else "no llm replica runs its queue"
    show(f"{gpu.name}: {memory}{len(gpu.queue) + gpu.backlog} waiting, {owner}")
    for problem in gpu.problems:
        show(f"! {problem}")
    if gpu.models:
        rows = (
            (
                ", ".join(m.models) or f"{m.name} (another program's)",
                _state_of(m),
                f"{m.vram_gb:.2f}" + ("" if m.measured else " est.") if m.vram_gb else None,
                *(m.context, f"{m.running}/{m.slots}", m.loads, m.swap_seconds),
            )
            for m in gpu.models
        )
        show("")
        show_table(["MODEL", "STATE", "GB", "CONTEXT", "SLOTS", "LOADS", "SWAP S"], rows)
    if queues := by_caller(gpu):
        rows_of_calls: list[Sequence[object]] = []
        for queue in queues:
            rows_of_calls += map(_row_of, queue.shown)
            if queue.hidden:
                more = (
                    f"{queue.hidden:,} more. In all, {queue.running} run and {queue.waiting} wait."
                )
                rows_of_calls.append((None, queue.caller, None, None, None, None, more))
        show("")
        show_table(["TASK", "CALLER", "MODEL", "PRIORITY", "AGE S", "WAIT S", ""], rows_of_calls)


def _row_of(call: GpuCall) -> Sequence[object]:
    words = call.wait.reason if call.wait else "Running."
    if holder := holder_of(call):
        words += f" It is {holder}."
    expected = call.wait.expected_wait_seconds if call.wait else None
    return call.task, call.caller, call.model, call.priority, call.age_seconds, expected, words


def show_report(report: GpuReport) -> None:
    show(f"GPU {report.gpu}, from {report.first_day} to {report.last_day} (UTC)\n")
    if not report.days:
        show("Nothing ran on it in these days.")
        return
    show_fields(**figures_of(report.totals))
    show('A figure with "about" is an estimate.\n')
    busy = Counter(report.totals.busy_seconds)
    shares = (
        (name, duration(s), f"{s / (busy.total() or 1):.0%}") for name, s in busy.most_common()
    )
    show_table(["MODEL OR PROGRAM", "BUSY", "SHARE"], shares)
    show("")
    waits = (
        (w.client, w.caller, w.calls, duration(w.seconds / w.calls), duration(w.longest_seconds))
        for w in report.waits
    )
    show_table(["CLIENT", "CALLER", "CALLS", "MEAN WAIT", "LONGEST"], waits)


def _state_of(model: GpuModel) -> str:
    parts = [model.state, *(f"card {card}" for card in model.cards)]
    if model.pinned:
        parts.append("pinned")
    if model.held_seconds:
        parts.append(f"held {model.held_seconds:g} s")
    return ", ".join(parts)
