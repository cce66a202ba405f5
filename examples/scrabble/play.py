"""Play Scrabble against a model, in the terminal."""

import argparse
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from shunter.client import Client, ShunterError

from .board import Direction, Illegal, drawn
from .game import OPPONENT, PASS, PLAYER, Game, Opponent, setup
from .lexicon import SAMPLE, Lexicon

HELP = 'Type a move, as in "cat H8 across"; or "pass"; or "quit"; or ask something, such as "why?".'
_MOVE = re.compile(r"(\S+) +(\w\d+) +(across|down)", re.IGNORECASE)


def play(game: Game, opponent: Opponent) -> None:
    if left_out := game.lexicon.left_out:
        print(f"{left_out} entries of the word list can't be spelled with tiles, and are left out.")
    print(HELP)
    while not game.over:
        print("", *drawn(game.board), sep="\n")
        line = _plain(input(f"{_standing(game)} Your rack: {game.racks[PLAYER]}\n> ")).strip()
        if line.lower() == "quit":
            break
        if found := _MOVE.fullmatch(line):
            direction: Direction = "down" if found[3].lower() == "down" else "across"
            if not _tell(game, PLAYER, found[1], found[2], direction):
                continue
        elif line.lower() == "pass":
            _tell(game, PLAYER, "", "", "across")
        else:
            said = opponent.ask(line) if line else None
            print(_plain(said.answer or said.error or "") if said else HELP)
            continue
        if not game.over:
            turn = opponent.move()
            if turn.error:
                print(f"The opponent found no move. {_plain(turn.error)}")
            if not _tell(game, OPPONENT, **(turn.result or PASS)):
                raise SystemExit("The server has another word list than this game. See --words.")
    print(_standing(game))


def _tell(game: Game, side: str, word: str, square: str, direction: Direction) -> bool:
    who = "You" if side == PLAYER else "The opponent"
    try:
        made = game.move(side, word, square, direction)
    except Illegal as illegal:
        print(illegal)
        return False
    words = made and ", ".join(formed for formed, _ in made.words)
    print(f"{who} played {words} for {made.score}." if made else f"{who} passed.")
    return True


def _standing(game: Game) -> str:
    return f"You have {game.scores[PLAYER]} points, the opponent {game.scores[OPPONENT]}."


def _plain(text: str) -> str:
    """Without what could control the terminal, or is no character."""
    return "".join(c for c in text if c.isprintable() or c == "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=Path, default=SAMPLE, help="the list that the server has")
    parser.add_argument("--timeout", type=float, default=120, help="seconds before it must pass")
    parser.add_argument("--seed", type=int, help="for the bag's order")
    options = parser.parse_args()
    if not (token := os.environ.get("SHUNTER_TOKEN")):
        sys.exit("Set SHUNTER_TOKEN, and SHUNTER_URL unless Shunter is on port 8700 here.")
    game = Game(Lexicon.read(options.words), options.seed)
    with Client(os.environ.get("SHUNTER_URL", "http://127.0.0.1:8700"), token) as shunter:
        try:
            with suppress(EOFError, KeyboardInterrupt):
                play(game, Opponent(shunter, game, setup(game.lexicon, options.timeout)))
        except ShunterError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
