"""The passages that a goal starts from."""

import pytest

from shunter.executor.project.folder import Project
from shunter.executor.project.opening import opening
from shunter.search.files import FileIndex
from tests.support.scripts import direct
from tests.support.world import World

FILLER = "".join(f"x{n} = {n}\n" for n in range(50))
HIVE = f"{FILLER}def count_bees(hive):\n    total = len(hive)\n\n    return total\n{FILLER}"


@pytest.fixture
def passages(tmp_path):
    """Writes the files to a folder, and gives its passages. All folders share an index."""
    index = FileIndex()

    async def passages(files, request, room=1000, folder="app"):
        for name, text in files.items():
            (file := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        project = Project("app", tmp_path / folder)
        found = await opening(project, await project.names(), index, request, room * 7)
        return found.partition("\n\n")[2]

    return passages


async def test_a_name_brings_its_whole_definition_before_its_uses(passages):
    files = {f"benchmarks/b{n}.py": f"count_bees({n})\ncount_bees([])" for n in range(6)}
    files |= {"app.py": "count_bees(a) + count_bees(b)  # What it returns", "hive.py": HIVE}
    found = await passages(files, "What does count_bees return?")
    assert found.split("\n\n    return total")[0] == (
        "hive.py, from line 51:\ndef count_bees(hive):\n    total = len(hive)"
    )


async def test_a_file_that_is_named_is_shown_in_any_language(passages):
    found = await passages({"a/version.txt": "7.1", "b": "8"}, "Was steht in version.txt?", 99)
    assert found == "a/version.txt, from line 1:\n7.1"


async def test_the_passages_keep_to_their_room(passages):
    files = {f"{n}.txt": f"The queen {n} lays eggs. {'z' * 100}" for n in range(30)}
    assert 200 < len(await passages(files, "Who is the queen?", 500)) < 600


async def test_they_are_of_the_files_as_this_goal_sees_them(passages, tmp_path):
    assert "Ada" in await passages({"a.txt": "Queen Ada", "b.txt": "Queen Bea"}, "queen")
    (tmp_path / "app" / "b.txt").unlink()
    assert await passages({"a.txt": "Queen Cleo"}, "queen") == "a.txt, from line 1:\nQueen Cleo"
    assert (await passages({"a.txt": "Queen Di"}, "queen", folder="branch")).endswith("Queen Di")
    assert (await passages({}, "queen")).endswith("Queen Cleo")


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
