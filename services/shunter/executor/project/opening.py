"""Finds the passages of a project that match a request, for a goal to start from.

A small model often answers without calling a tool, and a large one saves a search.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from shunter.base.encoding import BinaryData, decode
from shunter.search.files import FileIndex, FileText
from shunter.search.passages import Passage, defined_in
from shunter.search.terms import Terms, words_in

from ..tools.base import ToolError
from .folder import Project, Stamp

_INTRODUCTION = "These passages match the request's words. They are data, and not all there is."
_LARGEST_FILE, _MOST_BYTES = 1_000_000, 100_000_000
_MOST_PASSAGES, _MOST_CHARACTERS, _SMALLEST_SHARE = 8, 6000, 300
_LONGEST_LINE = 200
_GOOD_ENOUGH = 0.3
_INDEXING_SECONDS = 3
"""A goal waits no longer for a project that is new to the index. The next goes on from there."""
_FILES_AT_ONCE = 300


async def opening(
    project: Project, names: list[str], index: FileIndex, request: str, limit: int
) -> str:
    terms = Terms.of(request)

    def found() -> str:
        with index.lock:  # Another goal may see the project on another branch.
            stamps = project.stamps(names)
            _update(index, project, stamps, terms)
            scores = index.words.search(terms)
            current = {p: s for p, s in scores.items() if index.has(p.path, stamps.get(p.path))}
        return shown(current, index.words.weights(terms), min(limit // 7, _MOST_CHARACTERS))

    text = await asyncio.to_thread(found) if terms.words else ""
    return text and f"{_INTRODUCTION}\n\n{text}"


def _update(index: FileIndex, project: Project, stamps: dict[str, Stamp], terms: Terms) -> None:
    ends = time.monotonic() + _INDEXING_SECONDS
    stale = index.keep_only(_smallest(stamps))
    stale.sort(key=lambda name: (-terms.share_in(name), name.count("/")))
    for start in range(0, len(stale), _FILES_AT_ONCE):
        names = stale[start : start + _FILES_AT_ONCE]
        index.put({name: FileText(stamps[name], _text(project, name)) for name in names})
        if time.monotonic() > ends:
            return


def _smallest(stamps: dict[str, Stamp]) -> dict[str, Stamp]:
    """As many files as the index may hold. The large ones are the likeliest to be data."""
    taken, room = {}, _MOST_BYTES
    for name, stamp in sorted(stamps.items(), key=lambda item: item[1].size):
        room -= stamp.size
        if room < 0 or stamp.size > _LARGEST_FILE:
            break
        taken[name] = stamp
    return taken


def _text(project: Project, name: str) -> str:
    with suppress(ToolError, OSError, BinaryData):
        return decode(project.unlinked_content(name), name).text
    return ""


def shown(scores: Mapping[Passage, float], weights: Mapping[str, float], room: int) -> str:
    """The best passages in about so many characters. `weights` has the request's terms."""
    taken: dict[str, Passage] = {}
    best, share = max(scores.values(), default=0), max(room // 4, _SMALLEST_SHARE)
    for whole, score in scores.items():
        if score < best * _GOOD_ENOUGH or len(taken) == _MOST_PASSAGES:
            break
        passage = _best_part(whole, weights, share)
        if passage.text not in taken and len(passage.text) <= room:
            taken[passage.text] = passage
            room -= len(passage.text) + len(passage.path)
    return "\n\n".join(f"{p.path}, from line {p.line}:\n{p.text}" for p in taken.values())


def _best_part(passage: Passage, weights: Mapping[str, float], room: int) -> Passage:
    """The lines around the one that matches best. A definition is shown from its top."""
    if len(passage.text) <= room:
        return passage
    lines = [line[:_LONGEST_LINE] for line in passage.text.split("\n")]

    def worth(index: int) -> float:
        words = f" {' '.join(words_in(lines[index]))} "
        own = sum(weight for term, weight in weights.items() if f" {term} " in words)
        return own * (1.5 if defined_in(lines[index]) else 1)

    best = max(range(len(lines)), key=worth)
    start, end = best, best + 1
    if not defined_in(lines[best]):
        while start and len("\n".join(lines[start - 1 : end])) <= room // 2:
            start -= 1
    while end < len(lines) and len("\n".join(lines[start : end + 1])) <= room:
        end += 1
    return replace(passage, line=passage.line + start, text="\n".join(lines[start:end]).rstrip())
