"""Tells from a tool's name whose it is, and whether it writes or deletes."""

from itertools import pairwise

from shunter.base.text import words_in


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


DELETES = _set("delete remove rm drop purge destroy erase unlink trash wipe truncate clear")
_WRITES = DELETES | _set(
    "create write update upsert insert modify overwrite append send submit publish upload save "
    "rename reset revoke cancel terminate kill uninstall install disable enable approve reject "
    "assign unassign pay mkdir rmdir ingest prune flush"
)
# These are nouns too, as in get_commit, so they count only where no word says that it reads.
_MAY_WRITE = _set(
    "add set put post patch edit move copy replace merge push commit checkout revert restore "
    "deploy start stop restart run execute exec apply close reopen archive import sync transfer "
    "transition refund charge buy sell reply forward invite grant mark"
)
_READS = _set(
    "get list search find read fetch query lookup show view describe count check validate inspect "
    "preview browse status history log logs diff info details report stats summary"
)
_JOINS = _set("and or then")


def says_it_writes(name: str) -> bool:
    words = words_in(name)
    if not _WRITES.isdisjoint(words):
        return True
    if _READS.isdisjoint(words):
        return not _MAY_WRITE.isdisjoint(words)
    second_verbs = (word for before, word in pairwise(words) if before in _JOINS)
    # As in set_status and find_and_replace, but not in run_query.
    return words[0] in _set("add set put edit mark") or not _MAY_WRITE.isdisjoint(second_verbs)


def is_outside(name: str) -> bool:
    """Whether it is `SOURCE__TOOL`, the tool of an MCP server or an HTTP API."""
    return "__" in name
