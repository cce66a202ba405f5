"""What git ignores, and the well-known secret files, reach no task by any way."""

import os
import shutil

import pytest

from shunter.executor.tools.base import ToolError
from shunter.repository.secret_files import SecretFiles
from shunter.testing import call
from shunter_schemas import Traits
from tests.support.coding import commit, git
from tests.support.fake_tools import TEXT, FakeTools
from tests.support.file_tools import FileTools
from tests.support.scripts import doing, results
from tests.support.world import World

IGNORED = ["private/pay.csv", "src/local.cfg", "src/[id].cfg", ":odd.log"]
SECRET = [".env", "deploy/ID_RSA", "src/.env.production", ".aws/config"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(params=["plain", "repository", "subfolder", "ignored as a whole", "nested"])
def app(request, project, tmp_path):
    write(project, dict.fromkeys(IGNORED + SECRET, "kingfisher\n"))
    write(project, {".gitignore": "private/\n*.log\n", "src/.gitignore": "*.cfg\n"})
    write(project, {".env.example": "PASSWORD=heron\n"})
    (project / "alias").symlink_to(".env")
    (project / "pay").symlink_to("private")
    if request.param == "ignored as a whole":
        write(tmp_path, {".gitignore": "app/\n"})
    if request.param == "nested":
        git(project / "src", "init")
        commit(project / "src")
    if request.param != "plain":
        git(top := project if request.param in ("repository", "nested") else tmp_path, "init")
        commit(top)
    return FileTools(project)


async def test_a_read_is_refused_with_the_reason(app):
    reasons = dict.fromkeys([*IGNORED, "pay/pay.csv"], "git ignores it")
    reasons |= dict.fromkeys([*SECRET, "alias", "/.env"], "that of a secret file")
    for path, reason in reasons.items():
        with pytest.raises(ToolError, match=f"{reason}. .*projects.app.readable"):
            await app.read_file(path)
    assert await app.read_file(".env.example") == "PASSWORD=heron\n"


async def test_a_search_finds_nothing_in_them_and_says_so(app):
    assert await app.search_files("kingfisher") == (
        "No matches. Try one word, or another.\n"
        "[Files that git ignores, and secret files, are not searched.]"
    )
    assert await app.search_files("heron") == ".env.example:1: PASSWORD=heron"
    assert await app.search_files("count_bees") == "src/hive.py:1: def count_bees():"


async def test_a_listing_and_the_overview_only_count_them(app):
    assert (await app.list_files("src")).split("\n") == [
        ".gitignore",
        "hive.py",
        "[Withheld: 2 that git ignores and 1 with the name of a secret file.]",
    ]
    with pytest.raises(ToolError, match="git ignores it"):
        await app.list_files("private")
    (app.root / "README.md").unlink()
    (app.root / "README.md").symlink_to("private/pay.csv")
    overview = await app.overview()
    assert "kingfisher" not in overview
    assert "private" not in overview


async def test_readable_allows_more(app):
    more = FileTools(app.root, readable=["private/*.csv", "/.env"])

    assert await more.read_file("private/pay.csv") == await more.read_file(".env") == "kingfisher\n"
    assert await more.list_files("private") == "pay.csv"
    assert (await more.search_files("kingfisher")).split("\n") == [
        f"{name}:1: kingfisher" for name in (".env", "alias", "private/pay.csv")
    ]
    with pytest.raises(ToolError, match="withheld"):
        await more.read_file("src/.env.production")


async def test_a_diff_leaves_out_committed_secrets_and_what_is_ignored_by_now(project):
    odd = os.fsdecode(b"caf\xe9.key")
    git(project, "init")
    write(project, {".env": "kingfisher\n", odd: "kingfisher\n", "private/a": "kingfisher\n"})
    commit(project)
    shutil.rmtree(project / "private")
    commit(project, **{".gitignore": "private/\n", "notes.txt": "New.\n", odd: "kingfishers\n"})
    (project / ".env").rename(project / ".env.local")
    git(project, "add", "--all")

    diff = await (app := FileTools(project)).git_diff(revision="HEAD~1")

    assert diff.startswith("[Withheld: 1 that git ignores and 3 with the name of a secret file.]")
    assert "+New." in diff
    assert "kingfisher" not in diff
    with pytest.raises(ToolError, match="secret file"):
        await app.git_diff(".env")


async def test_gits_other_lists_count_and_a_tracked_file_is_not_ignored(project, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project.parent / "xdg"))
    git(project, "init")
    commit(project)
    write(project.parent, {"xdg/git/ignore": "mine.md\n"})
    write(project, {".git/info/exclude": "*.txt\n", "mine.md": "x", "other.txt": "x"})

    app = FileTools(project)
    assert "4711" in await app.read_file("notes.txt")
    for path in ("mine.md", "other.txt"):
        with pytest.raises(ToolError, match="git ignores it"):
            await app.read_file(path)


@pytest.mark.parametrize(
    ("path", "secret"),
    [
        *((path, True) for path in ("prod.env", "a/.npmrc", "tls/server.key", ".ssh/config")),
        *((path, True) for path in ("a/.docker/config.json", "terraform.tfstate.backup")),
        *((path, False) for path in (".env.sample", "example.env", ".env.local.example")),
        *((path, False) for path in ("id_rsa.pub", "secrets.py", "env.ts", ".env/lib/os.py")),
    ],
)
def test_secret_files_are_known_by_their_names(path, secret):
    assert (path in SecretFiles()) == secret


async def test_an_outside_tool_is_not_sent_to_read_one(project):
    write(project, {".env": "kingfisher\n"})
    tools = FakeTools().add("fs__read", Traits(read_only=True), path=TEXT)
    paths = [str(project / ".env"), "notes.txt", "elsewhere/.env"]
    model = doing(*(call("fs__read", path=path) for path in paths))

    await World(model, project, tools=tools).run()

    assert "withheld" in results(model)[0]
    assert [arguments["path"] for _, arguments in tools.ran] == paths[1:]
