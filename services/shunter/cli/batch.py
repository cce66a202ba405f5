"""`shunter batch …`"""

import hashlib
import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from shunter.base.errors import SetupError

from . import session
from .output import AsJson, Limit, group, say, show, show_deleted, show_items, show_table

if TYPE_CHECKING:
    from shunter.client import Client
    from shunter_schemas import BatchView

app = group("Run a file of model calls in the background.")

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 30
"""Without a terminal, the progress is printed so often."""
_DIGEST = "shunter_sha256"

BatchId = Annotated[str, typer.Argument(metavar="ID", help="As `shunter batch list` shows it.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", dir_okay=False, help="[default: standard output]"),
]


@app.command()
def run(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="In OpenAI's format for batches.")
    ],
    output: Output = None,
    again: Annotated[
        bool, typer.Option("--again", help="Run it although the same lines have been run.")
    ] = False,
) -> None:
    """Run a file's lines, show the progress, and write the results in the file's order.

    The batch goes on if you leave, and the same command picks it up again. Exits with 1 if a line
    has failed.
    """
    if output and output.exists() and output.samefile(file):
        raise SetupError("--output names the batch's own file. Choose another.")
    with session.client(start=False) as client:
        batch = _begin(client, file, again=again)
        try:
            batch = _follow(client, batch)
        except KeyboardInterrupt:
            say(f"\nBatch {batch.id} goes on. The same command picks it up again.")
            raise typer.Exit(130) from None
        if batch.errors:
            raise SetupError(
                "\n".join([f"{file} can't be run.", *(e.message for e in batch.errors.data)])
            )
        _write_results(client, batch.id, output)
    raise typer.Exit(0 if batch.status == "completed" and not batch.request_counts.failed else 1)


@app.command("list")
def list_batches(limit: Limit = 20, as_json: AsJson = False) -> None:
    """List the batches, the newest first, with their progress."""
    from itertools import islice

    from shunter.view.batches import progress_of

    with session.client(start=False) as client:
        batches = list(islice(client.batches(), limit))
    if as_json:
        show_items(batch.model_dump_json() for batch in batches)
    elif not batches:
        show("There are no batches.")
    else:
        rows = ((b.id, b.filename, b.caller, b.status, progress_of(b)) for b in batches)
        show_table(["ID", "FILE", "CALLER", "STATUS", ""], rows)


@app.command()
def results(id: BatchId, output: Output = None) -> None:
    """Write the results that a batch has so far, in the order of its file."""
    with session.client(start=False) as client:
        _write_results(client, id, output)


@app.command()
def cancel(id: BatchId, as_json: AsJson = False) -> None:
    """Stop a batch. It keeps the results that it has."""
    with session.client(start=False) as client:
        batch = client.cancel_batch(id)
    show(batch.model_dump_json() if as_json else f"Batch {id} is being cancelled.")


@app.command()
def delete(id: BatchId, as_json: AsJson = False) -> None:
    """Delete the input and the results of a batch that has ended."""
    from shunter.client import ShunterError

    with session.client(start=False) as client:
        batch = client.batch(id)
        for file in filter(None, (batch.input_file_id, batch.output_file_id, batch.error_file_id)):
            try:
                client.delete_file(file)
            except ShunterError as error:
                if error.status != 404:
                    raise
    show_deleted("the files of batch", id, as_json)


def _begin(client: "Client", file: Path, *, again: bool) -> "BatchView":
    from shunter_schemas import NewBatch

    with file.open("rb") as opened:
        digest = hashlib.file_digest(opened, "sha256").hexdigest()
    same = (batch for batch in client.batches() if (batch.metadata or {}).get(_DIGEST) == digest)
    earlier = None if again else next(same, None)
    if earlier and earlier.status in ("validating", "in_progress"):
        say(f"Picking up batch {earlier.id}.")
        return earlier
    if earlier and earlier.status == "completed" and _has_results(client, earlier):
        say(f"Batch {earlier.id} has already run these lines. To run them again, add --again.")
        return earlier
    uploaded = client.upload_file(file)
    new = NewBatch(
        input_file_id=uploaded.id, endpoint="/v1/chat/completions", metadata={_DIGEST: digest}
    )
    batch = client.create_batch(new)
    say(f"Batch {batch.id} has begun. You can leave with Ctrl-C.")
    return batch


def _has_results(client: "Client", batch: "BatchView") -> bool:
    """Whether some line has succeeded, and its result has been neither deleted nor expired."""
    from shunter.client import ShunterError

    try:
        return bool(batch.output_file_id and client.file(batch.output_file_id))
    except ShunterError as error:
        if error.status != 404:
            raise
        return False


def _follow(client: "Client", batch: "BatchView") -> "BatchView":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    from shunter.client import ShunterError
    from shunter.view.batches import progress_of

    console, told_at = Console(stderr=True), time.monotonic()
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        line = bar.add_task("", total=None)
        while batch.is_open:
            counts, words = batch.request_counts, progress_of(batch)
            bar.update(
                line, description=words, completed=counts.answered, total=counts.total or None
            )
            if not console.is_terminal and time.monotonic() > told_at + _QUIET_SECONDS:
                say(words)
                told_at = time.monotonic()
            time.sleep(_POLL_SECONDS)
            try:
                batch = client.batch(batch.id)
            except ShunterError as error:
                if error.status not in (None, 502, 503, 504):  # A batch outlasts an outage.
                    raise
    if not batch.errors:
        say(f"{batch.status.capitalize()}: {progress_of(batch)}")
    return batch


def _write_results(client: "Client", id: str, output: Path | None) -> None:
    with tempfile.TemporaryFile() as as_they_came:
        as_they_came.writelines(client.batch_results(id))
        if output is None:
            with suppress(BrokenPipeError):
                _copy_in_order(as_they_came, sys.stdout.buffer)
            return
        try:
            with output.open("wb") as file:
                _copy_in_order(as_they_came, file)
        except OSError as error:
            fix = f"`shunter batch results {id}` still has the results."
            raise SetupError(f"Can't write {output}: {error.strerror}. {fix}") from None


def _copy_in_order(results: IO[bytes], target: IO[bytes]) -> None:
    """A result's id ends with the number of its line."""
    results.seek(0)
    offsets, offset = {}, 0
    for line in results:
        offsets[int(json.loads(line)["id"].rpartition("_")[2])] = offset
        offset += len(line)
    for number in sorted(offsets):
        results.seek(offsets[number])
        target.write(results.readline())
    target.flush()
