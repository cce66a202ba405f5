"""A real Ollama on loopback, with small models from Hugging Face that are imported once."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from shunter.base.locks import locked
from shunter.local import programs, starter
from shunter.local.folder import Folder
from shunter.local.starter import STARTERS, Starter
from shunter.local.supervisor import Supervisor

from .harness import say

LARGE = STARTERS[-1]
MEDIUM, SMALL = (
    replace(
        LARGE,
        name=f"smollm2-{size.lower()}",
        repository=f"HuggingFaceTB/SmolLM2-{size}-Instruct",
        gigabytes=gigabytes,
    )
    for size, gigabytes in (("360M", 0.7), ("135M", 0.3))
)
EMBEDDER = replace(
    LARGE,
    name="minilm",
    repository="sentence-transformers/all-MiniLM-L6-v2",
    gigabytes=0.1,
    other_files=(*LARGE.other_files, "modules.json", "1_Pooling/*"),
)


@contextmanager
def real_ollama(*models: Starter, **settings: str) -> Iterator[str]:
    """Gives the server's URL. `settings` are its environment variables."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    binary, stores = programs.ollama_bin(say) / "ollama", models[0].store.parent
    stores.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=stores) as scratch:
        (folder := Folder(Path(scratch))).create()
        store, port = folder.path / "store", folder.port("ollama")
        for model in models:
            with locked(stores / "install.lock"):
                if not model.store.exists():
                    starter.install(model, starter.download(model, say), binary, port, folder.logs)
            shutil.copytree(model.store, store, copy_function=_link, dirs_exist_ok=True)
        program = starter.server(binary, store, port)
        with Supervisor(folder.logs, say) as supervisor:
            (child,) = supervisor.start([replace(program, env={**program.env, **settings})])
            child.wait_until_ready(120)
            yield f"http://127.0.0.1:{port}"


def _link(source: str, target: str) -> None:
    if Path(source).parent.name != "blobs":  # Ollama rewrites a manifest in place.
        shutil.copy(source, target)
    elif not Path(target).exists():  # Models share the file of their template.
        os.link(source, target)
