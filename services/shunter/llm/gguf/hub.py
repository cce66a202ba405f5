"""Downloads a model's GGUF files from Hugging Face, and resumes where it was stopped.

The hub's own library lists the files. Its download can't be used, as it always starts afresh.
"""

import asyncio
import hashlib
import os
import shutil
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

import httpx2

from shunter.base.errors import SetupError, suggest
from shunter.base.locks import locked

from ..gpu.memory import GB, gb
from .files import USUAL_QUANT, File, ModelFiles, models_of, plain_name

_SILENCE_SECONDS = 60
_PIECE = 1 << 20
_DISK_TO_SPARE = GB
_WEIGHTS_SHARE = 0.85
"""Weights that take more of a card than this leave too little of it for a context."""


class Remote(NamedTuple):
    url: str
    sha256: str | None


class Progress(NamedTuple):
    file: File
    sha256: str | None
    done: int


def fits(model: ModelFiles, room: float) -> bool:
    return model.size <= room * _WEIGHTS_SHARE


@dataclass(frozen=True)
class Repository:
    id: str
    models: dict[str, ModelFiles]
    """Its models, smallest first, with the paths that their files will have here."""
    remotes: Mapping[Path, Remote]
    headers: Mapping[str, str]

    @classmethod
    def read(cls, name: str, folder: Path) -> Self:
        """`name` is `OWNER/REPO[:QUANT]`. This waits for the hub, and raises SetupError."""
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import HfApi, RepoFile, errors, hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        id = plain_name(name).partition(":")[0]
        if id.count("/") != 1:
            example = "ggml-org/gemma-3-4b-it-GGUF:Q4_K_M"
            raise SetupError(f'"{name}" is no repository of Hugging Face. Write one as {example}.')
        try:
            listed = list(HfApi().list_repo_tree(id, recursive=True))
        except errors.HFValidationError as error:
            raise SetupError(f'"{id}" is no name of a repository. {error}') from None
        except errors.HfHubHTTPError as error:
            raise _refusal(id, error.response.status_code) from None
        except (httpx2.HTTPError, OSError) as error:
            raise SetupError(f"Can't reach Hugging Face: {error}") from None
        files, remotes = {}, {}
        for entry in listed:
            if isinstance(entry, RepoFile):
                path = folder / id / PurePosixPath(entry.path).name
                files[path] = File(path, entry.size)
                sha256 = entry.lfs.sha256 if entry.lfs else None
                remotes[path] = Remote(hf_hub_url(id, entry.path), sha256)
        models = sorted(models_of(files.values(), folder).values(), key=lambda model: model.size)
        if not models:
            raise SetupError(
                f"{id} has no GGUF file. Look for a repository whose name ends in GGUF."
            )
        return cls(id, {model.name: model for model in models}, remotes, build_hf_headers())

    def choose(self, name: str, room: float) -> ModelFiles:
        """The quantisation that `name` ends in; or else the usual one, or the largest that fits."""
        models, wanted = list(self.models.values()), plain_name(name).partition(":")[2].upper()
        if not wanted:
            fitting = [model for model in models if fits(model, room)] or models[:1]
            return next((model for model in fitting if model.quant == USUAL_QUANT), fitting[-1])
        labels = [model.quant if ":" in model.name else model.name for model in models]
        for model, label in zip(models, labels, strict=True):
            if wanted in (str(label).upper(), model.parts[0].path.name.upper()):
                return model
        raise SetupError(f'{self.id} has no "{wanted}". {suggest(wanted, map(str, labels))}')

    async def download(self, model: ModelFiles) -> AsyncGenerator[Progress, None]:
        """The model's first part comes last, so that it shows only when all is there."""
        client = httpx2.AsyncClient(
            headers=self.headers, follow_redirects=True, timeout=_SILENCE_SECONDS
        )
        folder = model.parts[0].path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            async with client:
                for file in reversed(model.all):
                    remote = self.remotes[file.path]
                    async for done in self._download(client, file, remote):
                        yield Progress(file, remote.sha256, done)
        except httpx2.HTTPError as error:
            cause = str(error) or "The hub has gone silent."
            raise SetupError(f"The download broke off: {cause} Ask again to resume it.") from None
        except OSError as error:
            raise SetupError(f"Can't write to {folder}: {error.strerror}.") from None

    async def _download(
        self, client: httpx2.AsyncClient, file: File, remote: Remote
    ) -> AsyncGenerator[int, None]:
        if await asyncio.to_thread(_is_whole, file.path, file.size, remote.sha256):
            yield file.size
            return
        partial = file.path.with_name(f".{file.path.name}.part")
        with locked(partial, wait=False) as is_ours, partial.open("ab") as output:
            if not is_ours:
                raise SetupError(f"{file.path.name} is being downloaded already.")
            if (done := output.tell()) < file.size:
                _check_disk(partial.parent, file.size - done)
                headers = {"Range": f"bytes={done}-"} if done else {}
                async with client.stream("GET", remote.url, headers=headers) as response:
                    if response.is_error:
                        raise _refusal(self.id, response.status_code)
                    if response.status_code != 206:
                        done = output.truncate(0)
                    yield done
                    async for piece in response.aiter_bytes(_PIECE):
                        done += await asyncio.to_thread(output.write, piece)
                        yield done
            output.flush()
            await asyncio.to_thread(os.fsync, output.fileno())
            if not await asyncio.to_thread(_is_whole, partial, file.size, remote.sha256):
                partial.unlink()
                raise SetupError(f"{file.path.name} has come damaged. Ask for it again.")
            partial.rename(file.path)


def _is_whole(path: Path, size: int, sha256: str | None) -> bool:
    if not path.exists() or path.stat().st_size != size:
        return False
    with path.open("rb") as file:
        return sha256 is None or hashlib.file_digest(file, "sha256").hexdigest() == sha256


def _check_disk(folder: Path, size: int) -> None:
    if (free := shutil.disk_usage(folder).free) < size + _DISK_TO_SPARE:
        raise SetupError(f"The download needs {gb(size)}, but {folder} has only {gb(free)} free.")


def _refusal(id: str, status: int) -> SetupError:
    fix = "Check its name. If it is gated, accept its terms, and set HF_TOKEN."
    if status not in (401, 403, 404):
        fix = "Try again later."
    return SetupError(f"Hugging Face refuses {id} (HTTP {status}). {fix}")
