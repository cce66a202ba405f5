"""`shunter gpu …`"""

import os
import socket
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from shunter.base.errors import SetupError

from . import session
from .output import AsJson, group, show, show_fields, show_items

app = group("See what the GPUs hold and why calls wait, and run other programs in their turn.")

_ModelName = Annotated[str, typer.Argument(help="A model or a program.")]
_NO_GPU = 'No GPU is configured. Add a [gpus.NAME] table, and give a model `gpu = "NAME"`.'
_DAY: dict[str, Any] = {"formats": ["%Y-%m-%d"], "metavar": "YYYY-MM-DD"}


@app.command()
def status(as_json: AsJson = False) -> None:
    """Show each GPU's models, its running calls and its queue."""
    from .gpu_tables import show_gpu

    with session.client(start=False) as client:
        gpus = client.gpus()
    if as_json:
        show_items(gpu.model_dump_json() for gpu in gpus)
        return
    if not gpus:
        show(_NO_GPU)
    for number, gpu in enumerate(gpus):
        if number:
            show("")
        show_gpu(gpu)


@app.command()
def load(
    model: _ModelName,
    keep_alive: Annotated[
        str | None, typer.Option(help='How long it stays loaded, such as "2h", or -1 for ever.')
    ] = None,
) -> None:
    """Load a model in its turn, and return once it is loaded."""
    from shunter.config.models import seconds_of

    seconds = seconds_of(keep_alive)
    if keep_alive is not None and not seconds:
        raise SetupError('--keep-alive: write seconds, a duration such as "30m", or -1 for ever.')
    with session.client(start=False) as client:
        client.load_model(model, f"{seconds:f}s" if seconds else None)
    show(f"{model} is loaded.")


@app.command()
def unload(model: _ModelName) -> None:
    """Free a model's memory, once its calls have ended."""
    with session.client(start=False) as client:
        client.unload_model(model)
    show(f"{model} is unloaded.")


@app.command()
def cancel(
    id: Annotated[
        str | None, typer.Argument(help="A call, a lease or a task, as `gpu status` shows it.")
    ] = None,
    caller: Annotated[
        str | None, typer.Option(help="Cancel all the work of this key, listener or program.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """End a call, a lease, or all of a caller's work."""
    from shunter.view.gpus import cancelled_in_words
    from shunter_schemas import CancelledWork

    with session.client(start=False) as client:
        if caller and not id:
            cancelled = client.cancel_caller(caller)
        elif caller or not id:
            raise SetupError("Name either an id, or a caller with --caller.")
        elif id.startswith("_"):
            cancelled = client.cancel_call(id)
        else:
            client.cancel(id)
            cancelled = CancelledWork(tasks=1)
    show(cancelled.model_dump_json() if as_json else cancelled_in_words(cancelled))


@app.command()
def report(
    since: Annotated[datetime | None, typer.Option(**_DAY, help="The first day, in UTC.")] = None,
    until: Annotated[datetime | None, typer.Option(**_DAY, help="[default: today]")] = None,
    days: Annotated[int, typer.Option(min=1, max=36500, help="How many, without --since.")] = 7,
    as_json: AsJson = False,
) -> None:
    """Show what each GPU has done, who has waited, and what the queue has saved."""
    from .gpu_tables import show_report

    last = (until or datetime.now(UTC)).date()
    first = since.date() if since else last - min(timedelta(days - 1), last - date.min)
    with session.client(read_only=True) as client:
        reports = client.gpu_reports(first, last)
    if as_json:
        show_items(each.model_dump_json() for each in reports)
        return
    if not reports:
        show(_NO_GPU)
    for number, each in enumerate(reports):
        if number:
            show("")
        show_report(each)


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
    gpu: Annotated[str | None, typer.Option(help="[default: the one where it fits best]")] = None,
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
        host=socket.gethostname(),
        pid=os.getpid(),
    )
    with session.client(start=False) as client:
        raise typer.Exit(run_with_lease(client, gpu, lease, command))
