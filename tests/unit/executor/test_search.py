"""Finding files and lines in a project."""

import pytest

from shunter.executor.tools.base import ToolError
from tests.support.coding import commit, git
from tests.support.file_tools import FileTools


@pytest.mark.parametrize(
    ("arguments", "places"),
    [
        ({"query": r"def \w+_bees\("}, ["src/hive.py:1"]),
        ({"query": "count_bees("}, ["src/hive.py:1"]),
        ({"query": "bees", "glob": "*.{md,txt}"}, ["README.md:2"]),
        ({"query": "BEES", "path": "src"}, ["src/hive.py:1"]),
        ({"query": "42$|4711", "path": "src/hive.py"}, ["src/hive.py:2"]),
    ],
)
async def test_a_search_takes_a_text_or_a_regex_a_path_and_a_glob(project, arguments, places):
    found = await FileTools(project).search_files(**arguments)
    assert [line.partition(": ")[0] for line in found.split("\n")] == places


async def test_the_match_in_a_long_line_is_shown(project):
    (project / "app.min.js").write_text(f"{'a;' * 50_000}queen=1;{'b;' * 50_000}")
    found = await FileTools(project).search_files("queen")
    assert ("queen=1" in found, len(found) < 400) == (True, True)


async def test_a_search_looks_into_submodules(repository):
    (inner := repository / "vendor").mkdir()
    git(inner, "init")
    commit(inner, **{"wasp.py": "STING = 3\n"})
    commit(repository)
    assert await FileTools(repository).search_files("sting =") == "vendor/wasp.py:1: STING = 3"


async def test_files_are_listed_by_a_glob_and_read_by_a_range(project):
    app = FileTools(project)
    assert await app.list_files(glob="*.py") == "src/hive.py"
    assert await app.read_file("src/hive.py", 2, 2) == "2\t    return 42"
    with pytest.raises(ToolError, match="has only 2 lines"):
        await app.read_file("src/hive.py", 9)
    with pytest.raises(ToolError, match=r"Did you mean src/hive\.py\?"):
        await app.read_file("hive.py")


async def test_a_diff_names_the_new_files_but_no_secret_one(repository):
    for name in ("queen.py", ".env"):
        (repository / name).write_text("")
    assert (await FileTools(repository).git_diff()).endswith("track yet:\nqueen.py")


async def test_a_search_that_finds_nothing_names_the_documents_that_it_could_not_read(project):
    (project / "rules.docx").write_bytes(b"PK\x03\x04\0\0")
    assert "[Not searched:\n'rules.docx' can't be read: " in await FileTools(project).search_files(
        "retained"
    )
