"""The opponent's four tools, over MCP. It takes the word list's path as its argument.

It keeps no game. Shunter fills the argument `state` with the conversation's, so the model never
has to repeat the board.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

from .board import Direction, Illegal, Play, judge, lay
from .lexicon import SAMPLE, Lexicon, spelled

Json: TypeAlias = dict[str, Any]

lexicon = Lexicon.read(Path(sys.argv[1]) if sys.argv[1:] else SAMPLE)
server = MCPServer("scrabble", log_level="ERROR")
tool = server.tool(annotations=ToolAnnotations(read_only_hint=True))


@tool
def check_word(word: str) -> Json:
    """Whether a word is in the word list."""
    return {"valid": spelled(word) in lexicon.words}


@tool
def check_move(word: str, square: str, direction: Direction, state: Json) -> Json:
    """Whether a move is legal, and if not, why."""
    if not word.strip():  # A pass.
        return {"valid": True}
    return _about(word, square, direction, state, lambda play: {"valid": bool(_legal(play))})


@tool
def score_move(word: str, square: str, direction: Direction, state: Json) -> Json:
    """The points that a legal move scores."""
    return _about(word, square, direction, state, lambda play: {"score": _legal(play).score})


@tool
def words_formed(word: str, square: str, direction: Direction, state: Json) -> Json:
    """Every word that a move forms, and whether it is in the word list."""

    def listed(play: Play) -> Json:
        return {"words": {each: each in lexicon.words for each, _ in play.words}}

    return _about(word, square, direction, state, listed)


def _legal(play: Play) -> Play:
    return judge(lexicon, play)


def _about(
    word: str, square: str, direction: Direction, state: Json, report: Callable[[Play], Json]
) -> Json:
    try:
        return report(lay(lexicon, state["board"], state["rack"], word, square, direction))
    except Illegal as illegal:
        return {"valid": False, "reason": str(illegal)}


server.run()
