"""Reads from a test runner's output which tests have failed, and how many have passed."""

import re

from shunter_schemas import TestResults

_LONGEST_LINE, _MOST_FAILED = 400, 500
_FAILED = [
    re.compile(pattern)
    for pattern in (
        r"(?:FAILED|ERROR) (\S+\.py\b.*?)(?: - .*)?",  # pytest
        r"(?:FAIL|ERROR): (\S+ \(.+)",  # unittest
        r" FAIL  (.+)",  # Vitest
        r"  ● (?!Console$)(.+)",  # Jest
        r" *not ok \d+ - (.+)",  # node --test
        r" *✖ (.+) \([\d.]+ms\)",  # The same, on newer versions
        r"test (\S+) \.\.\. FAILED",  # Cargo
        r" *--- FAIL: (\S+) .*",  # go test
    )
]
_PASSED = [
    re.compile(pattern)
    for pattern in (
        r"(?:=+ )?(?:\d+ \w+, )*(\d+) passed\b.* in [\d.]+s.*",  # pytest
        r"Ran (\d+) tests? in .*",  # unittest, whose last line says how many of them did not pass
        r" *Tests:? .*?(\d+) passed.*",  # Vitest and Jest
        r"[#\u2139] pass (\d+)",  # node --test
        r"test result: \w+\. (\d+) passed.*",  # Cargo
    )
]
_UNITTEST_ENDS = re.compile(r"(?:OK|FAILED) \((.*)\)")
_ONE_PASSED = re.compile(r" *--- PASS: ")  # go test -v


class Tally:
    def __init__(self) -> None:
        self._failed: dict[str, None] = {}
        self._passed = 0

    def add(self, line: str) -> None:
        line = line[:_LONGEST_LINE]
        if name := _first_group(_FAILED, line):
            if len(self._failed) <= _MOST_FAILED:
                self._failed[name] = None
        elif count := _first_group(_PASSED, line):
            self._passed += int(count)
        elif ending := _UNITTEST_ENDS.fullmatch(line):
            self._passed -= sum(map(int, re.findall(r"=(\d+)", ending[1])))
        elif _ONE_PASSED.match(line):
            self._passed += 1

    def results(self) -> TestResults | None:
        """None if the output names no failed test, or too many to compare."""
        if not 0 < len(self._failed) <= _MOST_FAILED:
            return None
        return TestResults(failed=tuple(sorted(self._failed)), passed=max(self._passed, 0))


def _first_group(patterns: list[re.Pattern[str]], line: str) -> str | None:
    matches = (pattern.fullmatch(line) for pattern in patterns)
    return next((found[1] for found in matches if found), None)
