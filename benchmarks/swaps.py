"""Calls that force a swap, on llama.cpp's router alone and with the slots that Shunter saves."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shunter.cli.output import show_table

from .harness import say
from .random_model import write_model
from .real_llama import llama_argv, llama_server, llama_version, llama_weights
from .sharing import REPLY_SIZES, Way, text, unload_all, ways_to

HISTORY, LONG_HISTORY, CALLS, INTERRUPTIONS = 4000, 8000, 10, 5
_CONTEXT, _TURN, _CHAT_PAUSE = 8192, 10, 1.0


@dataclass(frozen=True)
class Models:
    """The files of the models that are compared."""

    usual: Path
    hybrid: Path
    word_tokens: int = 1
    """The tokens that the usual model makes of a word of `text`."""
    arguments: tuple[str, ...] = ()


@dataclass
class Conversation:
    way: Way
    model: str
    messages: list[Any]
    priority: str = "foreground"
    read: int = 0
    distinct: int = 0
    """The tokens that the server has read, and those that it would with a perfect cache."""
    first_tokens: list[float] = field(default_factory=list)
    _held: int = 0

    async def turn(self, reply_tokens: int) -> str:
        began, pieces = time.perf_counter(), []
        async with self.way.client(self.priority) as client:
            stream = await client.chat.completions.create(
                model=self.model,
                messages=self.messages,
                max_tokens=reply_tokens,
                temperature=0,
                stream=True,
                extra_body={"ignore_eos": True},
            )
            async for chunk in stream:
                if piece := chunk.choices and chunk.choices[0].delta.content:
                    pieces.append((time.perf_counter(), piece))
                if timings := getattr(chunk, "timings", None):
                    read, size = timings["prompt_n"], timings["prompt_n"] + timings["cache_n"]
        self.first_tokens.append(pieces[0][0] - began)
        self.read += read
        self.distinct += size - self._held
        self._held = size
        reply = "".join(str(piece) for _, piece in pieces)
        self.messages.append({"role": "assistant", "content": reply})
        return reply

    def hear(self, words: str) -> None:
        self.messages.append({"role": "user", "content": words})


def run() -> None:
    """Calls that force swaps, on llama.cpp's router with room for one model. In seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        write_model(hybrid := Path(scratch, "hybrid.gguf"), "hybrid")
        compare(Models(llama_weights(), hybrid), vram_gb=0.6)


def compare(models: Models, vram_gb: float) -> None:
    print(llama_version())
    rows: list[tuple[object, ...]] = []
    with _router(models, vram_gb) as ways:
        for reply in REPLY_SIZES:
            figures = [asyncio.run(_figures(way, ways[0], models, reply)) for way in ways]
            for name, own in figures[0].items():
                ours = figures[1][name]
                rows.append((name, reply, f"{own:.2f}", f"{ours:.2f}", f"{own / ours:.1f}"))
    show_table(["WORKLOAD", "REPLY", "ALONE", "SHUNTER", "ALONE / SHUNTER"], rows)


@contextmanager
def _router(models: Models, vram_gb: float) -> Iterator[tuple[Way, Way]]:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as slots:
        files = {"one": models.usual, "two": models.usual, "hybrid": models.hybrid}
        for name, file in files.items():
            Path(folder, f"{name}.gguf").symlink_to(file)
        argv = [*llama_argv(_CONTEXT, second_cache=True, chatml=False), *models.arguments]
        where = "--models-dir", folder, "--models-max", "1", "--slot-save-path", slots
        sizes = "".join(f"[models.{name}]\nvram_gb = {0.6 * vram_gb}\n" for name in files)
        with (
            llama_server(*where, argv=argv) as url,
            ways_to(url, vram_gb, f'slots_dir = "{slots}"\n{sizes}') as ways,
        ):
            yield ways


async def _figures(way: Way, direct: Way, models: Models, reply: int) -> Mapping[str, float]:
    def begun(model: str, tokens: int, priority: str = "foreground") -> Conversation:
        words = tokens // (5 if model == "hybrid" else models.word_tokens)
        return Conversation(way, model, [{"role": "user", "content": text(words)}], priority)

    figures = {}
    await unload_all(direct)
    figures["Two models answer each other"] = await _dialogue(
        begun("one", HISTORY), begun("two", HISTORY), reply
    )
    await _dialogue(hybrid := begun("hybrid", HISTORY), begun("two", _TURN), reply)
    figures["A hybrid model's tokens read, against the distinct ones"] = (
        hybrid.read / hybrid.distinct
    )
    if reply == REPLY_SIZES[0]:
        await _dialogue(long := begun("one", LONG_HISTORY - 200), begun("two", _TURN), reply, 4)
        figures["First token after a swap"] = statistics.median(long.first_tokens[1:])
    await unload_all(direct)
    chat = begun("two", _TURN)
    figures["An agent that a chat interrupts"] = await _interrupted(
        begun("one", HISTORY), chat, reply
    )
    figures["The chat's first token"] = statistics.median(chat.first_tokens)
    say(f"{'Alone' if way is direct else 'Shunter'}, replies of {reply}: {figures}")
    return figures


async def _dialogue(
    first: Conversation, second: Conversation, reply: int, calls: int = CALLS
) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        second.hear(await first.turn(reply))
        first.hear(await second.turn(reply))
    return time.perf_counter() - began


async def _interrupted(agent: Conversation, chat: Conversation, reply: int) -> float:
    """The chat asks after every second call of the agent's, while that runs a tool."""
    asking: list[asyncio.Task[str]] = []
    began = time.perf_counter()
    for number in range(2 * INTERRUPTIONS + 1):
        await agent.turn(reply)
        agent.hear(text(_TURN))
        if number % 2:
            await asyncio.gather(*asking)
            chat.hear(text(_TURN))
            asking = [asyncio.create_task(chat.turn(reply))]
        await asyncio.sleep(_CHAT_PAUSE)
    seconds = time.perf_counter() - began - _CHAT_PAUSE
    await asyncio.gather(*asking)
    return seconds
