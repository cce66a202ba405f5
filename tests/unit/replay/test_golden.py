import re

import pytest

from shunter.base.errors import SetupError
from shunter.local import evaluation
from shunter.replay.golden import Golden, read_goldens
from shunter_schemas import TaskView

TASK = '[[tasks]]\nname = "a"\ntext = "Hi"\n'


@pytest.mark.parametrize(
    ("expected", "task", "misses"),
    [
        ({"contains": "STRASSE", "lacks": "x", "matches": "^D"}, {"answer": "Die Straße"}, []),
        ({"lacks": ["die"]}, {"answer": "Die"}, ["The answer has 'die'."]),
        ({"matches": r"\d"}, {}, [r"The answer doesn't match \d."]),
        ({"calls": "read_file"}, {}, ["It didn't call read_file."]),
        ({"max_cost_usd": 1}, {"cost_usd": None}, ["Its cost is unknown."]),
        ({"max_cost_usd": 1}, {"cost_usd": 2}, ["It cost $2.00."]),
        ({"max_seconds": 5}, {"state": "cancelled"}, ["It took over 5 s."]),
        ({}, {"state": "failed", "error": "No model."}, ["It failed. No model."]),
        ({"state": "failed"}, {"state": "failed"}, []),
    ],
)
def test_each_expectation_that_is_missed_is_named(expected, task, misses):
    golden = Golden(name="a", text="Hi", **expected)
    assert [*golden.misses(TaskView(**{"id": "t", "state": "completed"} | task), [])] == misses


def test_a_file_from_windows_reads_like_a_clean_one(tmp_path):
    (clean := tmp_path / "clean.toml").write_text(text := TASK + 'context = """a\nb"""\n')
    (saved := tmp_path / "saved.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert read_goldens(saved) == read_goldens(clean)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "under a line [[tasks]]"),
        (TASK.replace("tasks", "task"), "under a line [[tasks]]"),
        (TASK + "contain = 'a'", 'tasks[1].contain: unknown key. Did you mean "contains"'),
        (TASK + "matches = '('", "tasks[1].matches: it must be a valid regular expression"),
        (TASK * 2, 'two tasks have the name "a"'),
        (TASK + "=", "is not valid TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, cause):
    (path := tmp_path / "golden.toml").write_text(text)
    with pytest.raises(SetupError, match=re.escape(cause)):
        read_goldens(path)


def test_an_eval_never_runs_on_a_real_systems_servers(tmp_path):
    (config := tmp_path / "real.toml").write_text('nats_url = "nats://127.0.0.1:4222"')
    with pytest.raises(SetupError, match="no nats_url"):
        evaluation.check(config, [])
