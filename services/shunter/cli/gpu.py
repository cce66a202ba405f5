"""`shunter gpu …`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import session
from .output import AsJson, group, show, show_fields, show_items, show_table

if TYPE_CHECKING:
    from shunter_schemas import GpuView

app = group("See what the GPUs hold and why calls wait, and run other programs in their turn.")

_MOST_CALLS = 20


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show each GPU's models, its running calls and its queue."""
    with session.client(start=False) as client:
        gpus = client.gpus()
    if as_json:
        show_items(gpu.model_dump_json() for gpu in gpus)
        return
    if not gpus:
        show('No GPU is configured. Add a [gpus.NAME] table, and give a model `gpu = "NAME"`.')
    for number, gpu in enumerate(gpus):
        if number:
            show("")
        _show_gpu(gpu)


@app.command()
def fit(
    model: Annotated[str, typer.Argument(help="A configured model, or any that Ollama has.")],
    gpu: Annotated[str | None, typer.Option(help="Another GPU than the model's.")] = None,
    context: Annotated[int | None, typer.Option(min=1, help="Another context size.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a model's weights and KV cache, and the largest context that fits.

    It asks Ollama itself, and needs no running system. Exits with 1 if the model doesn't fit.
    """
    import asyncio

    from shunter.config.loading import load_config
    from shunter.llm.gpu.fit import fit_of
    from shunter.local.folder import Folder

    running = Folder().running()
    found = asyncio.run(
        fit_of(load_config(running.defaults if running else None), model, gpu, context)
    )
    if as_json:
        print(found.model_dump_json())
    else:
        slots = f"{found.slots} slots" if found.slots > 1 else "1 slot"
        cache = f"context {found.context}, {found.kv_cache_type}, {slots}"
        show_fields(
            model=found.model,
            weights=f"{found.weights_gb:g} GB",
            **{"KV cache": f"{found.kv_cache_gb:g} GB ({cache})"},
            overhead=f"{found.overhead_gb:g} GB",
            total=f"{found.total_gb:g} GB" + (", by vram_gb in the config" if found.stated else ""),
            GPU=f"{found.gpu}, with {found.available_gb:g} GB for it",
        )
        largest = f"The largest context that fits is {found.largest_context}."
        show(f"\nBy this estimate it {'fits' if found.fits else 'does not fit'}. ", end="")
        show(largest if found.largest_context else "No context is small enough.")
    raise typer.Exit(0 if found.fits else 1)


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments.")],
    gb: Annotated[float, typer.Option(min=0.001, max=10**6, help="The memory that it needs.")],
    gpu: Annotated[str | None, typer.Option(help="[default: the only one]")] = None,
    name: Annotated[
        str | None, typer.Option(help="What others are told. [default: the program's]")
    ] = None,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Queue as foreground work.")
    ] = False,
    preemptible: Annotated[
        bool, typer.Option("--preemptible", help="Stop it for foreground work, and exit with 75.")
    ] = False,
) -> None:
    """Wait for a GPU's memory, have it cleared, run a command, and exit with its status."""
    from shunter_schemas import NewGpuLease

    from .gpu_run import run_with_lease

    lease = NewGpuLease(
        gb=gb,
        name=(name or Path(command[0]).name or "a program")[:80],
        priority="foreground" if foreground else "background",
        preemptible=preemptible,
    )
    with session.client(start=False) as client:
        raise typer.Exit(run_with_lease(client, gpu, lease, command))


def _show_gpu(gpu: "GpuView") -> None:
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
                m.state + (f", held {m.held_seconds:g} s" if m.held_seconds else ""),
                f"{m.vram_gb:.2f}" + ("" if m.measured else " est.") if m.vram_gb else None,
                *(m.context, f"{m.running}/{m.slots}", m.loads, m.swap_seconds),
            )
            for m in gpu.models
        )
        show("")
        show_table(["MODEL", "STATE", "GB", "CONTEXT", "SLOTS", "LOADS", "SWAP S"], rows)
    if calls := (*gpu.running, *gpu.queue)[:_MOST_CALLS]:
        waits = (
            (
                *(c.task, c.caller, c.model, c.priority, c.age_seconds),
                *((c.wait.expected_wait_seconds, c.wait.reason) if c.wait else (None, "Running.")),
            )
            for c in calls
        )
        show("")
        show_table(["TASK", "CALLER", "MODEL", "PRIORITY", "AGE S", "WAIT S", ""], waits)
