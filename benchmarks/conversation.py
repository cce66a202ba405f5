"""What a conversation saves: a game of the Scrabble example, by a llama.cpp server's own counts."""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from examples.scrabble.board import CENTRE, COLUMNS, Illegal, judge, lay, name
from examples.scrabble.game import OPPONENT, PASS, PLAYER, Game, Opponent, setup
from examples.scrabble.lexicon import SAMPLE, Lexicon
from shunter.cli.output import show_table
from shunter.client import Client
from shunter.testing import Prompt, ScriptedModel, triage
from shunter_schemas import Json

from .harness import ROOT, client_of, http_model, say, shunter
from .real_llama import CONTEXT, real_llama

TURNS = 20
LEXICON = Lexicon.read(SAMPLE)
SERVER = (
    f'[mcp.scrabble]\ncommand = "{sys.executable}"\n'
    f'args = ["-m", "examples.scrabble.server"]\ncwd = "{ROOT}"\n'
    "tools.score_move.read_only = true\n"
)
# The model's chat template has no place for tools, so Shunter describes them in the prompt.
LLAMA = f"context = {CONTEXT}\nnative_tools = false\ntimeout = 600\n"

MODEL = (
    ScriptedModel()
    .when("", triage("simple_query"), schema="triage")
    .when("", "A reply of about fifty words. " * 8)
)


@dataclass
class Table:
    """A game in which both sides play well, whatever the model would have said."""

    clumsy: bool = False
    """The opponent's first try is illegal, in every turn."""
    game: Game = field(default_factory=lambda: Game(LEXICON, seed=1))
    played: list[Json] = field(default_factory=list)

    def play(self, shunter: Client, turns: int, *, afresh: bool = False, **changes: int) -> None:
        own = setup(LEXICON, timeout=600) | changes
        opponent = Opponent(shunter, self.game, own)
        for _ in range(turns):
            self._move(PLAYER, best_move(self.game, PLAYER))
            turn = (Opponent(shunter, self.game, own) if afresh else opponent).move()
            assert not turn.error, turn.error
            self._move(OPPONENT, turn.result)

    def words(self, prompt: Prompt) -> str:
        reply: Json | str = best_move(self.game, OPPONENT)
        if "summarise" in prompt.last:
            moves = (" ".join(move.values()) for move in self.played)
            reply = f"We are playing Scrabble. The moves so far, in turn: {'; '.join(moves)}."
        elif self.clumsy and not prompt.last.startswith("Rejected"):
            reply = {"word": "OX", "square": "O15", "direction": "down"}
        return json.dumps({"tool": "final_answer", "arguments": {"text": reply}})

    def _move(self, side: str, move: Json) -> None:
        self.game.move(side, **move)
        self.played.append(move)


def best_move(game: Game, side: str) -> Json:
    """The most points with few tiles, so that the bag lasts for twenty turns of each side."""
    most, best = 2 if side == OPPONENT else 3, (0, PASS)
    for move in _crossings(game):
        with suppress(Illegal):
            play = judge(game.lexicon, lay(game.lexicon, game.board, game.racks[side], **move))
            if len(play.tiles) <= most and play.score > best[0]:
                best = play.score, move
    return best[1]


def _crossings(game: Game) -> Iterator[Json]:
    for word in sorted(game.lexicon.words):
        for at, tile in (game.board or {CENTRE: word[0]}).items():
            column, row = COLUMNS.index(at[0]), int(at[1:]) - 1
            for n in (n for n, letter in enumerate(word) if letter == tile[0]):
                yield {"word": word, "square": name((column - n, row)), "direction": "across"}
                yield {"word": word, "square": name((column, row - n)), "direction": "down"}


def run() -> None:
    """Prompt tokens in 20 turns of Scrabble: as a conversation, and with all sent afresh."""
    cases: dict[str, tuple[Table, Json]] = {
        "afresh": (Table(), {"afresh": True}),
        "conversation": (Table(), {}),
        "conversation, history_messages 20": (Table(), {"history_messages": 20}),
        "conversation, every first try illegal": (Table(clumsy=True), {}),
    }
    rows, baseline = [], 0
    for case, (table, options) in cases.items():
        with (
            real_llama(table.words) as llama,
            shunter(SERVER + http_model(llama.url) + LLAMA) as running,
        ):
            table.play(client_of(running), TURNS, **options)
        sent, evaluated = sum(map(sum, llama.counts)), sum(new for _, new in llama.counts)
        baseline = baseline or sent
        rows.append((case, len(llama.counts), sent, evaluated, f"{1 - evaluated / baseline:.1%}"))
        passes = sum(not move["word"] for move in table.played)
        say(f"{case}: {len(table.game.board)} tiles laid, {passes} passes.")
    show_table(["", "CALLS", "WITH NO CACHE", "EVALUATED", "FEWER THAN AFRESH WITH NO CACHE"], rows)


def long() -> None:
    """A turn's time and prompt tokens in a conversation of 500, against a young one beside it."""
    with shunter(f'[models.scripted]\nid = "python/{__name__}:MODEL"\ncontext = 4096') as running:
        client = client_of(running)

        def turn(conversation: str) -> tuple[float, str]:
            began = time.perf_counter()
            task = client.run("A message of about thirty words. " * 5, conversation=conversation)
            return time.perf_counter() - began, task.id

        for conversation, count in (("young", 20), ("old", 410)):
            for _ in range(count):
                turn(conversation)
        rounds = [(turn("young"), turn("old")) for _ in range(90)]
        time.sleep(2)  # The AI log follows by a moment.
        rows = []
        for label, turns in zip(
            ("21 to 110", "411 to 500"), zip(*rounds, strict=True), strict=True
        ):
            sizes = [row.prompt_tokens or 0 for _, id in turns for row in client.ai_log(id)]
            median = statistics.median(seconds for seconds, _ in turns)
            rows.append((label, f"{median * 1000:.1f}", sum(sizes) // len(turns), max(sizes)))
    show_table(["TURNS", "MEDIAN MS", "PROMPT TOKENS A TURN", "LARGEST PROMPT"], rows)
