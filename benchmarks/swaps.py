"""Calls that force a swap, on llama.cpp's router alone and with the slots that Shunter saves."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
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
_CONTEXT, _TURN, _TOOL_SECONDS, _CHAT_PAUSE = 8192, 10, 1.0, 2.0
_LETTERS_A_WORD = 4.6
"""A model of random weights has a token for each letter of `text`."""


@dataclass(frozen=True)
class Models:
    """The files of the models that are compared."""

    usual: Path
    hybrid: Path
    usual_is_random: bool = False


@dataclass
class Conversation:
    way: Way
    model: str
    messages: list[Any]
    is_random: bool = False
    read: int = 0
    distinct: int = 0
    """The tokens that the server has read, and those that it would with a perfect cache."""
    first_tokens: list[float] = field(default_factory=list)
    _held: int = 0

    async def turn(self, reply_tokens: int) -> str:
        began, pieces = time.perf_counter(), []
        async with self.way.client() as client:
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

    def hear(self, words: str, tokens: int = _TURN) -> None:
        said = words[:tokens] if self.is_random else words
        self.messages.append({"role": "user", "content": said})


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
        argv = llama_argv(_CONTEXT, second_cache=True, chatml=False)
        where = "--models-dir", folder, "--models-max", "1", "--slot-save-path", slots
        sizes = "".join(f"[models.{name}]\nvram_gb = {0.6 * vram_gb}\n" for name in files)
        with (
            llama_server(*where, argv=argv) as url,
            ways_to(url, vram_gb, f'slots_dir = "{slots}"\n{sizes}') as ways,
        ):
            yield ways


async def _figures(way: Way, direct: Way, models: Models, reply: int) -> Mapping[str, float]:
    def begun(model: str, tokens: int) -> Conversation:
        is_random = model == "hybrid" or models.usual_is_random
        words = round(tokens / _LETTERS_A_WORD) if is_random else tokens
        return Conversation(way, model, [{"role": "user", "content": text(words)}], is_random)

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
    for when, interrupt in ("at any time", _at_any_time), ("in its pauses", _in_pauses):
        await unload_all(direct)
        chat = begun("two", _TURN)
        seconds = await interrupt(begun("one", HISTORY), chat, reply)
        figures[f"An agent that a chat interrupts {when}"] = seconds
        figures[f"The first token of the chat that comes {when}"] = statistics.mean(
            chat.first_tokens
        )
    say(f"{'Alone' if way is direct else 'Shunter'}, replies of {reply}: {figures}")
    return figures


async def _dialogue(
    first: Conversation, second: Conversation, reply: int, calls: int = CALLS
) -> float:
    began = time.perf_counter()
    for _ in range(calls):
        second.hear(await first.turn(reply), reply)
        first.hear(await second.turn(reply), reply)
    return time.perf_counter() - began


async def _work(agent: Conversation, reply: int, after_call: Callable[[int], None]) -> float:
    """Gives the agent's whole time. It runs a tool between its calls."""
    began = time.perf_counter()
    for number in range(2 * INTERRUPTIONS + 1):
        if number:
            await asyncio.sleep(_TOOL_SECONDS)
        await agent.turn(reply)
        agent.hear(text(_TURN))
        after_call(number)
    return time.perf_counter() - began


async def _at_any_time(agent: Conversation, chat: Conversation, reply: int) -> float:
    """From the agent's first reply on, the chat asks at its own pace."""
    has_begun = asyncio.Event()

    async def ask() -> None:
        await has_begun.wait()
        for _ in range(INTERRUPTIONS):
            await asyncio.sleep(_CHAT_PAUSE)
            chat.hear(text(_TURN))
            await chat.turn(reply)

    seconds, _ = await asyncio.gather(_work(agent, reply, lambda _: has_begun.set()), ask())
    return seconds


async def _in_pauses(agent: Conversation, chat: Conversation, reply: int) -> float:
    """The chat asks just as every second call ends. Alone it then waits for a load and no more."""
    pauses = asyncio.Semaphore(0)

    def after_call(number: int) -> None:
        if number % 2:
            pauses.release()

    async def ask() -> None:
        for _ in range(INTERRUPTIONS):
            await pauses.acquire()
            chat.hear(text(_TURN))
            await chat.turn(reply)

    seconds, _ = await asyncio.gather(_work(agent, reply, after_call), ask())
    return seconds
