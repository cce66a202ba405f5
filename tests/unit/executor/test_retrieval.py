"""The passages that a goal starts from."""

from shunter.executor.project.retrieval import Retrieval
from tests.support.scripts import direct
from tests.support.world import World

FILLER = "".join(f"x{n} = {n}\n" for n in range(50))
HIVE = f"{FILLER}def count_bees(hive):\n    total = len(hive)\n\n    return total\n{FILLER}"


def test_a_name_brings_its_whole_definition_before_its_uses():
    files = {"tests/test_hive.py": "assert count_bees([]) == 0", "hive.py": HIVE}
    found = Retrieval("What does count_bees return?").passages(files, 1000)
    assert found.split("\n\n    return total")[0] == (
        "hive.py, from line 51:\ndef count_bees(hive):\n    total = len(hive)"
    )


def test_a_file_that_is_named_is_shown_in_any_language():
    found = Retrieval("Was steht in version.txt?").passages({"a/version.txt": "7.1", "b": "8"}, 99)
    assert found == "a/version.txt, from line 1:\n7.1"


def test_the_passages_keep_to_their_room():
    files = {f"{n}.txt": f"The queen {n} lays eggs. {'z' * 100}" for n in range(30)}
    assert 200 < len(Retrieval("Who is the queen?").passages(files, 500)) < 600


async def test_a_goal_starts_with_the_rules_and_the_passages_but_with_no_secret(project, tmp_path):
    (project / "AGENTS.md").write_text("Never wake the queen.")
    (project / ".env").write_text("HIVE_CODE=secret-1")
    (project / ".gitignore").write_text("private.txt")
    (project / "private.txt").write_text("The hive code is secret-2.")
    (tmp_path / "outside.txt").write_text("The hive code is secret-3.")
    (project / "link.txt").symlink_to(tmp_path / "outside.txt")
    await World(model := direct().when("", "4711."), project).run("The hive code in .env?")

    assert "notes.txt, from line 1:\nThe hive code is 4711." in model.prompts[-1].last
    assert "Never wake the queen." in model.prompts[-1].last
    assert "secret-" not in model.prompts[-1].text
