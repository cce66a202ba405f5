import os
import subprocess

import pytest

from shunter.config.root import Config
from shunter.executor.tools.base import ToolError
from shunter.executor.tools.toolbox import Toolbox
from shunter.repository.git import GitError
from tests.support.file_tools import FileTools
from tests.support.scripts import doing
from tests.support.world import PLAN, MemoryLog, World


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    subprocess.run(["git", *identity, *arguments], cwd=folder, env=env, check=True)


@pytest.fixture
def app(project, tmp_path):
    (tmp_path / "secret.txt").write_text("outside secret\n")
    (tmp_path / "app-other").mkdir()
    (tmp_path / "app-other" / "x").write_text("outside secret\n")
    (project / "link.txt").symlink_to(tmp_path / "secret.txt")
    (project / "up").symlink_to(tmp_path)
    (project / "loop").symlink_to(project / "loop")
    return FileTools(project)


@pytest.fixture
def repository(app, tmp_path):
    """The project is one folder of a larger repository."""
    git(tmp_path, "init", "-q")
    (app.root / ".gitignore").write_text("built.txt\n")
    (app.root / "built.txt").write_text("bees, generated\n")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-qm", "Add the hive")
    (tmp_path / "secret.txt").write_text("outside secret, changed\n")
    git(tmp_path, "commit", "-qam", "Change the outside")
    (tmp_path / "secret.txt").write_text("outside secret, changed again\n")
    (app.root / "notes.txt").write_text("The hive code is 1234.\n")
    return app


@pytest.mark.parametrize("tool", ["read_file", "list_files", "git_log", "git_diff"])
@pytest.mark.parametrize(
    "path",
    [
        "../secret.txt",
        "src/../../secret.txt",
        "link.txt",
        "/link.txt",
        "up",
        "up/secret.txt",
        "{outside}/secret.txt",
        "{outside}/app-other/x",
        ".git/config",
        "notes.txt\0",
    ],
)
async def test_no_path_leads_out_of_the_project(app, tmp_path, tool, path):
    with pytest.raises(ToolError, match="Refused"):
        await getattr(app, tool)(path=path.format(outside=tmp_path))


async def test_a_search_does_not_follow_links_out(app):
    assert await app.search_files("secret") == "No matches. Try one word, or another."


async def test_an_overview_does_not_follow_a_readme_that_links_out(app, tmp_path):
    (app.root / "README.md").unlink()
    (app.root / "README.md").symlink_to(tmp_path / "secret.txt")
    assert "outside secret" not in await app.overview()


async def test_a_link_inside_the_project_is_followed(app):
    (app.root / "alias").symlink_to("notes.txt")
    assert await app.read_file("alias") == "The hive code is 4711.\n"


async def test_a_leading_slash_means_the_projects_folder(app):
    assert await app.read_file("/notes.txt") == await app.read_file(str(app.root / "notes.txt"))
    assert await app.list_files("/") == await app.list_files()


async def test_an_invented_folder_before_a_projects_file_is_left_out(app, tmp_path):
    (app.root / "hive.py").write_text("another\n")
    invented = tmp_path / "nowhere" / "app"
    assert await app.read_file(f"{invented}/notes.txt") == "The hive code is 4711.\n"
    assert await app.read_file(f"{invented}/src/hive.py") == await app.read_file("src/hive.py")

    (app.root / ".env").symlink_to("notes.txt")
    for path in (invented / "absent.txt", invented / ".env", tmp_path / "notes.txt"):
        with pytest.raises(ToolError, match="Refused"):
            await app.read_file(str(path))


async def test_a_search_takes_a_text_or_a_regex_and_ignores_case(app):
    assert await app.search_files("COUNT_BEES(") == "src/hive.py:1: def count_bees():"
    assert await app.search_files(r"^def \w+_(bees|wasps)") == "src/hive.py:1: def count_bees():"


async def test_a_file_saved_on_windows_reads_like_a_clean_one(app):
    (app.root / "win.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    assert await app.read_file("win.txt") == "1\tone\n2\ttwo"
    assert await app.read_file("win.txt", start_line=2) == "2\ttwo"


@pytest.mark.parametrize(
    ("path", "words"),
    [("nope", "does not exist"), ("src", "not a file"), ("pipe", "not a file"), ("huge", "16 MB")],
)
async def test_what_cannot_be_read_is_named(app, path, words):
    os.mkfifo(app.root / "pipe")
    with (app.root / "huge").open("wb") as huge:
        huge.truncate(17 * 1024 * 1024)
    with pytest.raises(ToolError, match=words):
        await app.read_file(path)


async def test_git_shows_only_the_projects_own_folder(repository):
    log, diff = await repository.git_log(), await repository.git_diff(revision="HEAD~1")
    assert log.endswith("Test: Add the hive\n")
    assert "outside" not in log + diff
    assert "+++ b/notes.txt" in diff
    assert "+The hive code is 1234." in diff
    assert await repository.git_diff(revision="HEAD~1..HEAD") == "No changes."


@pytest.mark.parametrize("revision", ["--output=written", "HEAD:secret.txt", "HEAD^{tree}", "nope"])
async def test_a_revision_must_be_a_commit(repository, revision):
    with pytest.raises(GitError, match="git failed"):
        await repository.git_diff(revision=revision)
    assert not (repository.root / "written").exists()


async def test_a_search_skips_what_git_ignores(repository):
    assert "built.txt" not in await repository.search_files("bees")


async def test_git_tools_are_offered_in_a_repository(repository):
    await World(model := doing(), repository.root).run()
    assert {"git_log", "git_diff"} <= set(model.prompts[-1].tools)


async def test_a_project_is_only_for_its_clients(project):
    config = Config(projects={"app": {"path": project, "clients": ["acme"]}})
    with pytest.raises(ToolError, match='no project "app" for client "default"'):
        await Toolbox(MemoryLog(), config, None).caller(PLAN, "app")
