"""Builds the arguments that give a sandbox its files. A later mount lies over an earlier one."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..decide import broken
from .layers import Layer


class Mounts:
    def __init__(
        self,
        *,
        has_overlays: bool = False,
        layers: Sequence[Layer] = (),
        new_layer: Layer | None = None,
    ) -> None:
        self.argv: list[str] = []
        self.in_memory: list[str] = []
        """A path on each file system that holds what the step writes in memory."""
        self._has_overlays = has_overlays
        self._new_layer = new_layer
        self._overlay_is_counted = False
        self.installed: dict[Path, list[Path]] = {}
        """The layers' contents for each place, oldest first."""
        for layer in layers:
            for place, content in layer.contents().items():
                self.installed.setdefault(place, []).append(content)

    def add(self, option: str, source: Path | str | None, place: Path | str) -> None:
        self._check(Path(place))
        self.argv += [option, *([str(source)] if source else []), str(place)]

    def show(self, paths: Iterable[Path]) -> None:
        for path in outermost(path for path in paths if path.exists()):
            self.add("--ro-bind", path, path)

    def lend(self, place: Path, own: Path | None) -> None:
        """Show the machine's `own` files with the layers over them. No write reaches either."""
        sources = [*filter(None, [own]), *self.installed.get(place, ())]
        if not (self._has_overlays and all(source.is_dir() for source in sources)):
            self.add("--ro-bind", sources[-1], place)
            return
        self.argv += (word for source in sources for word in ("--overlay-src", str(source)))
        if self._new_layer:
            upper = self._new_layer.add(place)
            work = self._new_layer.folder.with_name(f"work-{upper.name}")
            upper.mkdir()
            work.mkdir()
            self._check(place)
            self.argv += ["--overlay", str(upper), str(work), str(place)]
            return
        self.add("--tmp-overlay", None, place)
        if not self._overlay_is_counted:  # All of them write to one file system.
            self.in_memory.append(str(place))
            self._overlay_is_counted = True

    def hide(self, secrets: Iterable[Path], visible: Sequence[Path]) -> None:
        """Cover these files, wherever one of the visible folders holds them."""
        exposed = (
            folder / secret.relative_to(folder.resolve())
            for secret in map(Path.resolve, secrets)
            for folder in visible
            if secret.is_relative_to(folder.resolve()) and secret.exists()
        )
        for path in outermost(exposed):
            if path.is_dir():
                self.add("--tmpfs", None, path)
            else:
                self.add("--dev-bind", os.devnull, path)

    def _check(self, mount_point: Path) -> None:
        """bubblewrap makes a mount point while it still sees the machine, and follows links."""
        for place in (place for place in mount_point.parents if place in self.installed):
            for content in self.installed[place]:
                path = content.resolve() / mount_point.relative_to(place)
                if os.path.realpath(path) != str(path):
                    cause = f"An earlier command has put a link in the way of {mount_point}."
                    raise broken("sandbox", cause)


def outermost(among: Iterable[Path]) -> list[Path]:
    paths = set(among)
    return sorted(path for path in paths if paths.isdisjoint(path.parents))
