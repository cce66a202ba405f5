"""A game, and the opponent's side of it: one conversation with Shunter."""

import random
import uuid
from collections.abc import Iterable
from pathlib import Path

from shunter.client import Client
from shunter_schemas import Json, TaskView

from .board import PREMIUMS, RACK, Board, Direction, Play, judge, lay
from .lexicon import Lexicon

PLAYER, OPPONENT = "user", "you"  # As the model calls them.
PASS = {"word": "", "square": "H8", "direction": "across"}
MOVE = {
    "type": "object",
    "properties": {
        "word": {"type": "string", "maxLength": 15},
        "square": {"type": "string", "pattern": "^[A-O](1[0-5]|[1-9])$"},
        "direction": {"enum": ["across", "down"]},
    },
    "required": ["word", "square", "direction"],
    "additionalProperties": False,
}
_MOST_PASSES = 6


class Game:
    def __init__(self, lexicon: Lexicon, seed: int | None = None) -> None:
        self.lexicon = lexicon
        self.board: Board = {}
        self.scores = {PLAYER: 0, OPPONENT: 0}
        self._bag = random.Random(seed).sample(lexicon.tiles, len(lexicon.tiles))
        self.racks = {side: self._refilled("") for side in self.scores}
        self._passes = 0

    @property
    def over(self) -> bool:
        return self._passes >= _MOST_PASSES or not all(self.racks.values())

    @property
    def state(self) -> Json:
        """All that the opponent may see. Shunter works out what has changed."""
        return {
            "board": dict(self.board),
            "premiums": {at: kind for at, kind in PREMIUMS.items() if at not in self.board},
            "rack": self.racks[OPPONENT],
            "scores": dict(self.scores),
            "bag": len(self._bag),
        }

    def move(self, side: str, word: str, square: str, direction: Direction) -> Play | None:
        """None for a pass. Raises Illegal."""
        if not word.strip():
            self._passes += 1
            return None
        play = lay(self.lexicon, self.board, self.racks[side], word, square, direction)
        self.board |= judge(self.lexicon, play).tiles
        self.scores[side] += play.score
        self.racks[side], self._passes = self._refilled(play.rack), 0
        return play

    def _refilled(self, rack: Iterable[str]) -> str:
        tiles = list(rack)
        while self._bag and len(tiles) < RACK:
            tiles.append(self._bag.pop())
        return "".join(sorted(tiles))


def setup(lexicon: Lexicon, timeout: float) -> Json:
    values = " ".join(f"{letter}{value}" for letter, value in lexicon.values.items())
    rules = Path(__file__).with_name("rules.md").read_text(encoding="utf-8")
    return {
        "system_prompt": rules.format(values=values).strip(),
        "tools": ["scrabble__*"],
        "state_argument": "state",
        "reply": {
            "json_schema": MOVE,
            "validator": "scrabble__check_move",
            "timeout": timeout,
            "fallback": PASS,
        },
        # A turn is a few dozen tokens, so only the context's size should bring on a summary.
        "history_messages": 200,
    }


class Opponent:
    def __init__(self, shunter: Client, game: Game, setup: Json) -> None:
        self.conversation = f"scrabble-{uuid.uuid4().hex[:8]}"
        self._shunter = shunter
        self._game = game
        shunter.set_up_conversation(self.conversation, **setup)

    def move(self) -> TaskView:
        """Its `result` is a legal move; or, with `fallback` set, a pass."""
        return self._say("Your move.")

    def ask(self, question: str) -> TaskView:
        return self._say(question, free_chat=True)

    def _say(self, text: str, *, free_chat: bool = False) -> TaskView:
        return self._shunter.run(
            text, conversation=self.conversation, state=self._game.state, free_chat=free_chat
        )
