"""Groups GGUF files into models, and names those."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

USUAL_QUANT = "Q4_K_M"
_DEPTH = 4
_PART = re.compile(r"-(\d{5})-of-(\d{5})$")
_QUANT = re.compile(
    r"(?:^|[-._])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]+)*|B?F16|FP16|F32|MXFP4(?:_MOE)?))$",
    re.IGNORECASE,
)
_PROJECTOR = re.compile(r"^mmproj[-._]?|[-._]mmproj", re.IGNORECASE)
_BEST_PROJECTORS = ("F16", "BF16", "Q8_0")
_HUB = re.compile(r"^(https://)?(hf|huggingface)\.co/", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    path: Path
    size: int
    modified: float = 0

    @property
    def stem(self) -> str:
        """The name without the suffix and the number of a part."""
        return _PART.sub("", self.path.stem)

    @property
    def quant(self) -> str | None:
        found = _QUANT.search(self.stem)
        return found[1].upper() if found else None

    @property
    def family(self) -> str:
        """The same for all quantisations of one model, and for a projector that is named for it."""
        return _QUANT.sub("", _PROJECTOR.sub("", self.stem)).lower()


@dataclass(frozen=True)
class ModelFiles:
    name: str
    parts: tuple[File, ...]
    projector: File | None
    spellings: frozenset[str]
    """Each name by which the model is found, in lower case."""

    @property
    def all(self) -> tuple[File, ...]:
        return (*self.parts, self.projector) if self.projector else self.parts

    @property
    def size(self) -> int:
        return sum(file.size for file in self.all)

    @property
    def quant(self) -> str | None:
        return self.parts[0].quant


def models_in(folder: Path) -> dict[str, ModelFiles]:
    """The models by their names, with the newest first."""
    newest_first = sorted(_files_in(folder), key=lambda file: -file.modified)
    return models_of(newest_first, folder)


def models_of(files: Iterable[File], root: Path) -> dict[str, ModelFiles]:
    """A split model is left out until it has all its parts."""
    parts: dict[Path, list[File]] = defaultdict(list)
    projectors = []
    for file in files:
        if file.path.suffix.lower() != ".gguf" or re.search(r"imatrix(_\w+)?$", file.stem):
            continue
        if _PROJECTOR.search(file.stem):
            projectors.append(file)
        else:
            parts[file.path.with_name(file.stem)].append(file)
    whole = {
        path.relative_to(root): tuple(sorted(own, key=lambda file: file.path))
        for path, own in parts.items()
        if len(own) == _count_of_parts(own[0])
    }
    firsts = [own[0] for own in whole.values()]
    names = {path: _names(path, own[0].quant) for path, own in whole.items()}
    uses = Counter(name.lower() for own in names.values() for name in set(own))
    models = {}
    for path, own in whole.items():
        name = next((name for name in names[path] if uses[name.lower()] == 1), str(path))
        spellings = frozenset(each.lower() for each in names[path])
        models[name] = ModelFiles(name, own, _projector_for(own[0], firsts, projectors), spellings)
    return models


def find(models: Mapping[str, ModelFiles], name: str) -> ModelFiles | None:
    """The model, also by its file's name, or by the name under which Ollama would pull it."""
    if name in models:
        return models[name]
    name = plain_name(name).lower()
    named = [model for model in models.values() if name in model.spellings]
    if named:
        return named[0] if len(named) == 1 else None
    of_repository = [
        model
        for model in models.values()
        if any(spelling.startswith(f"{name}:") for spelling in model.spellings)
    ]
    return max(of_repository, key=lambda model: model.quant == USUAL_QUANT, default=None)


def is_on_the_hub(name: str) -> bool:
    return bool(_HUB.match(name))


def plain_name(name: str) -> str:
    return _HUB.sub("", name.strip()).removesuffix(":latest")


def remove(model: ModelFiles, folder: Path) -> None:
    """A projector stays for as long as another model uses it. Raises OSError."""
    for part in model.parts:
        part.path.unlink(missing_ok=True)
    if model.projector and all(m.projector != model.projector for m in models_in(folder).values()):
        model.projector.path.unlink(missing_ok=True)
    with suppress(OSError):  # A folder that has other files stays.
        for parent in model.parts[0].path.relative_to(folder).parents[:-1]:
            (folder / parent).rmdir()


def _files_in(folder: Path) -> Iterator[File]:
    for depth in range(_DEPTH):
        for path in folder.glob("*/" * depth + "*.[gG][gG][uU][fF]"):
            if any(part.startswith(".") for part in path.relative_to(folder).parts):
                continue
            if path.is_file():
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield File(path, status.st_size, status.st_mtime)


def _count_of_parts(file: File) -> int:
    numbered = _PART.search(file.path.stem)
    return int(numbered[2]) if numbered else 1


def _names(path: Path, quant: str | None) -> list[str]:
    """The names that a model may have, best first. `path` is relative, and has no suffix."""
    is_in_repository = len(path.parts) == 3 and quant
    as_on_the_hub = [f"{path.parent}:{quant}"] if is_in_repository else []
    return [*as_on_the_hub, path.name, str(path)]


def _projector_for(model: File, models: list[File], projectors: list[File]) -> File | None:
    """One beside the model that is named for it; or a nameless one, if no other model is there."""
    folder = model.path.parent
    beside = [file for file in projectors if file.path.parent == folder]
    own = [file for file in beside if file.family == model.family]
    families = {file.family for file in models if file.path.parent == folder}
    if not own and len(families) == 1:
        own = [file for file in beside if file.family in ("", "model")]
    return min(own, key=_rank_of_projector, default=None)


def _rank_of_projector(file: File) -> tuple[int, Path]:
    best = _BEST_PROJECTORS
    return best.index(file.quant) if file.quant in best else len(best), file.path
