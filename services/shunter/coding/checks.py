"""The command that a change must pass, and the files that belong to that check."""

import posixpath
import shlex
from collections.abc import Iterable, Set

import re2

from shunter.base.globs import matcher

_is_test = matcher(
    """
    test/ tests/ spec/ specs/ __tests__/ __snapshots__/ testdata/ e2e/ *.Tests/ test_* test-* test.*
    tests.* *_test.* *-test.* *_tests.* *.test.* *_spec.* *.spec.* *Test.* *Tests.* *.snap *.bats
    *.feature
    """.split()  # noqa: SIM905
)
# These decide which tests run, so a new one can switch the old tests off.
_runs_tests = matcher(
    """
    conftest.py sitecustomize.py pytest.ini .pytest.ini pytest.toml tox.ini noxfile.py setup.cfg
    pyproject.toml Makefile GNUmakefile makefile justfile Justfile Taskfile.yml Rakefile .rspec
    package.json jest.config.* vitest.config.* playwright.config.* .mocharc.* phpunit.xml* pom.xml
    build.gradle* Cargo.toml CMakeLists.txt
    """.split()  # noqa: SIM905
)
_is_code = matcher(
    """
    *.py *.js *.mjs *.cjs *.jsx *.ts *.mts *.cts *.tsx *.vue *.svelte *.go *.rs *.java *.kt *.scala
    *.c *.cc *.cpp *.h *.hpp *.cs *.swift *.rb *.php *.pl *.lua *.ex *.dart *.zig
    """.split()  # noqa: SIM905
)
BROKEN_CODE = (
    b'raise RuntimeError("Shunter has broken this file, to see that the check runs it.")\n'
)
"""Valid Python, so that no linter notices it in place of the tests. Elsewhere it is no code."""
# A model writes these texts, and Python's own engine would take quadratic time on some.
_RUST_TESTS = re2.compile(rb"(?ms)^#\[cfg\(test\)\]\s*(?:pub )?mod \w+ \{.*?^\}")
_WORD = r"""['"]?([^\s;&|()'"]+)"""
_PROGRAM = re2.compile(rf"(?:^|[;&|(\n])\s*(?:\w+=\S*\s+)*{_WORD}")
_SCRIPT = re2.compile(rf"\b(?:(?:ba|z)?sh|python[\d.]*|node|ruby|perl|php)\s+(?:-\S+\s+)*{_WORD}")


def command_for(own: str | None, added: str | None) -> str | None:
    """The project's own command always runs, and first. A model's can only add to it."""
    added = (added or "").strip()
    if not own or added in ("", own.strip()):
        return own or added or None
    return " && ".join(shlex.join(["sh", "-c", each]) for each in (own, added))


def tests_among(changed: Iterable[str], before: Set[str], command: str) -> tuple[str, ...]:
    """The changed files that could make the command pass without the code being right."""
    scripts = set(map(posixpath.normpath, _PROGRAM.findall(command) + _SCRIPT.findall(command)))
    return tuple(
        name
        for name in changed
        if _runs_tests(name) or name in scripts or (name in before and _is_test(name))
    )


def code_among(changed: Iterable[str], tests: Set[str]) -> list[str]:
    """The changed files that a check must run, or it says nothing about the change."""
    return [name for name in changed if _is_code(name) and not _is_test(name) and name not in tests]


def with_old_inline_tests(old: bytes, new: bytes) -> bytes | None:
    """A Rust file's new code with its old test module; None if that module has not changed."""
    if not (before := _RUST_TESTS.search(old)):
        return None
    after = _RUST_TESTS.search(new)
    restored = (new[: after.start()] + before[0] + new[after.end() :]) if after else new + before[0]
    return None if restored == new else restored
