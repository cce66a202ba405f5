"""`shunter model …`"""

from typing import TYPE_CHECKING, Annotated

import typer

from shunter.base.errors import SetupError, suggest

from .output import AsJson, group, say, show, show_deleted, show_items, show_table

if TYPE_CHECKING:
    from shunter.llm.gguf.files import ModelFiles
    from shunter.llm.gguf.hub import Repository

app = group("Get, list and remove the models that Shunter runs with llama.cpp.")

_Server = Annotated[str | None, typer.Option(help="[default: the first with a models_dir]")]


@app.command()
def add(
    name: Annotated[
        str, typer.Argument(metavar="REPO[:QUANT]", help="A repository of GGUF files.")
    ],
    server: _Server = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what will fit.")] = False,
    as_json: AsJson = False,
) -> None:
    """Download a model from Hugging Face. Run it again to resume."""
    import asyncio

    from shunter.llm.gguf.hub import Repository, fits
    from shunter.llm.gpu.memory import gb
    from shunter.local.model_folders import model_folders

    folder = model_folders(server)[0]
    repository = Repository.read(name, folder.path)
    model = repository.choose(name, folder.room)
    say(f'GPU "{folder.gpu}" has {gb(folder.room)} for a model and its context.')
    width = max(map(len, repository.models))
    for each in repository.models.values():
        verdict = "fits" if fits(each, folder.room) else "will run partly in RAM, and slowly"
        say(f"{'>' if each is model else ' '} {each.name:{width}}  {gb(each.size):>8}  {verdict}")
    if dry_run:
        return
    asyncio.run(_download(repository, model))
    added = next(row for row in folder.rows() if row.file == model.parts[0].path)
    if as_json:
        print(added.model_dump_json())
        return
    sizes = f"about {added.vram_gb:g} GB, at a context of {added.context}"
    show(f'The model "{added.name}" is ready to be called. It takes {sizes}.')


async def _download(repository: "Repository", model: "ModelFiles") -> None:
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.DownloadColumn(binary_units=True)
    rates = progress.TransferSpeedColumn(), progress.TimeRemainingColumn()
    with progress.Progress(*columns, *rates, console=Console(stderr=True)) as bar:
        task, sizes = bar.add_task("", total=model.size), {}
        async for file, _, done in repository.download(model):
            sizes[file] = done
            bar.update(task, completed=sum(sizes.values()))


@app.command("list")
def list_models(server: _Server = None, as_json: AsJson = False) -> None:
    """List the models, with the context and the slots that each is started with."""
    from shunter.local.model_folders import model_folders

    rows = [row for folder in model_folders(server) for row in folder.rows()]
    if as_json:
        show_items(row.model_dump_json() for row in rows)
    elif not rows:
        show("There is no model yet. Get one with `shunter model add REPO[:QUANT]`.")
    else:
        cells = (
            (
                *(row.name, row.server, row.file_gb, row.vram_gb, "yes" if row.fits else "no"),
                *(row.context, row.slots, ", ".join(row.capabilities)),
            )
            for row in rows
        )
        show_table(
            ["MODEL", "SERVER", "FILE GB", "GPU GB", "FITS", "CONTEXT", "SLOTS", "FOR"], cells
        )


@app.command()
def remove(name: str, server: _Server = None, as_json: AsJson = False) -> None:
    """Delete a model's files. A call that runs on it goes on to its end."""
    from shunter.llm.gguf import files
    from shunter.local.model_folders import model_folders

    names: list[str] = []
    for folder in model_folders(server):
        models = files.models_in(folder.path)
        names += models
        if model := files.find(models, name):
            try:
                files.remove(model, folder.path)
            except OSError as error:
                raise SetupError(f"Can't delete {error.filename}: {error.strerror}.") from None
            show_deleted("Model", model.name, as_json)
            return
    raise SetupError(f'There is no model "{name}". {suggest(name, names)}')
