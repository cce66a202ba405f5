"""Repositories and toolchains as people have them."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shunter.repository.checkout import stage
from shunter.testing import call
from shunter_schemas import CodingCompleted, CodingRetrying
from tests.support.coding import CHANGE, FIX, commit, fingerprint, git, push, said
from tests.support.scripts import direct, doing, results

pytestmark = pytest.mark.slow


async def test_a_shallow_clone_works_also_once_it_is_deepened(coding, script, repository, tmp_path):
    commit(repository, second="")
    git(tmp_path, "clone", "--depth=1", repository.as_uri(), "shallow")
    model = doing(CHANGE, push)
    stack = await coding({"fixer": script(FIX)}, model, project={"path": tmp_path / "shallow"})
    first = (await stack.task(project="app", task_id="t1")).one(CodingCompleted)
    assert git(tmp_path / "shallow", "rev-parse", first.branch) == first.commit
    git(tmp_path / "shallow", "fetch", "--unshallow")
    second = (await stack.task(project="app")).one(CodingCompleted)
    assert git(second.repository, "rev-list", "--count", second.branch) == "3"


async def test_line_endings_that_break_a_later_rule_are_no_change(coding, script, repository):
    (repository / "run [1].bat").write_bytes(b"one\r\ntwo\r\n")
    commit(repository)
    (repository / ".gitattributes").write_text("*.bat text eol=crlf\n")
    git(repository, "add", ".gitattributes")
    git(repository, "commit", "-m", "A rule")
    agents = {"idle": script("touch *.bat"), "fixer": script(f"{FIX}; mkfifo src/.gitignore")}
    history = await (await coding(agents, project={"verify": "true"})).task(project="app")
    assert history.one(CodingRetrying).failure.code == "no_change"
    assert history.one(CodingCompleted).files == ("calc.py",)


async def test_a_clone_has_the_projects_tags_as_they_now_are(coding, script, repository):
    git(repository, "tag", "v1")
    stack = await coding({"fixer": script(FIX)}, project={"verify": "git tag"})
    assert (await stack.task(project="app")).one(CodingCompleted).verification.output == "v1"
    git(repository, "tag", "-d", "v1")
    git(repository, "tag", "v1/rc")
    assert (await stack.task(project="app")).one(CodingCompleted).verification.output == "v1/rc"


async def test_with_a_base_branch_a_goal_reads_what_its_job_changes(coding, script, repository):
    main = git(repository, "rev-parse", "main")
    git(repository, "checkout", "-b", "feature")
    commit(repository, **{"notes.txt": "On the feature branch."})
    model = doing(call("read_file", path="notes.txt"), CHANGE)
    stack = await coding({"fixer": script(FIX)}, model, project={"base_branch": "main"})
    assert (await stack.task(project="app")).one(CodingCompleted).base == main
    assert results(model)[0] == "The hive code is 4711.\n"


async def test_a_repository_without_a_commit_is_changed_and_takes_the_change(coding, repository):
    shutil.rmtree(repository / ".git")
    git(repository, "init")
    look, hello = call("run_command", command="ls *.py"), call("write_file", path="hi.py", text="1")
    stack = await coding(
        {}, model := direct().when("", hello, "Made.", look, "Ok."), project={"verify": None}
    )

    branch = (await stack.turn("Begin", project="app"))["artifacts"][0]
    stage(repository, branch["url"], branch["name"], branch["commit"])

    assert git(repository, "diff", "--cached", "--name-only") == "hi.py"
    commit(repository)
    await stack.turn("Look")
    assert results(model) == ["calc.py\nhi.py\ntest_calc.py\n[It exited with 0.]"]


@pytest.mark.parametrize(
    ("secret", "subjects"), [("plain.txt", "A commit\n" * 3), ("id_rsa", "The project\n")]
)
async def test_a_command_has_the_history_unless_a_secret_was_ever_committed(
    coding, repository, secret, subjects
):
    git(repository, "tag", "-am", "The first", "v1.0")
    commit(repository, **{secret: "kingfisher"})
    (repository / secret).unlink()
    commit(repository)
    git(repository, "switch", "-qc", "other")
    commit(repository, **{".env": "kingfisher"})
    git(repository, "tag", "v2.0")
    git(repository, "switch", "-q", "main")
    look = (
        "git log --format=%s; git tag; git cat-file --batch-all-objects --batch | grep -ac '.env'"
    )
    await (await coding({}, model := doing(call("run_command", command=look)))).task(project="app")
    assert results(model)[0].startswith(
        subjects + ("v1.0\n" if secret == "plain.txt" else "") + "0\n"
    )


async def test_an_agent_is_given_the_projects_rules(coding, script, repository):
    (repository / "src" / "AGENTS.md").write_text("Mind the dunlin.\n")
    commit(repository, **{"CLAUDE.md": "Sign as Plover.\n"})
    history = await (await coding({"a": script(f"cat; {FIX}")})).task(project="app")
    assert "Sign as Plover." in said(history)
    assert "rules for work in src/:\nMind the dunlin." in said(history)


@pytest.mark.parametrize("how", ["copies", "through a link"])
async def test_a_virtual_environment_brings_its_interpreter(coding, script, tmp_path, how):
    (tmp_path / "local" / "bin").mkdir(parents=True)
    (tmp_path / "local" / "private").touch()
    (link := tmp_path / "local" / "bin" / "python3").symlink_to(Path(sys.executable).resolve())
    python, options = (link.resolve(), ["--copies"]) if how == "copies" else (link, [])
    subprocess.run([python, "-m", "venv", "--without-pip", *options, tmp_path / "venv"], check=True)
    verify = f"python -m unittest && ! test -e {tmp_path}/local/private"
    project = {"toolchains": [tmp_path / "venv"], "verify": verify}
    stack = await coding({"fixer": script(FIX)}, project=project)
    assert (await stack.task(project="app")).one(CodingCompleted).verification.passed


async def test_node_modules_a_linked_toolchain_and_a_path_are_found(coding, script, tmp_path):
    for name in ("node_modules/.bin/lint", "real/bin/build", "tools/own/format"):
        (tool := tmp_path / name).parent.mkdir(parents=True)
        tool.write_text("#!/bin/sh\n")
        tool.chmod(0o755)
    (tmp_path / "tools" / "link").symlink_to(tmp_path / "real")
    project = {
        "toolchains": [
            sys.prefix,
            *(tmp_path / n for n in ("node_modules", "tools", "tools/link")),
        ],
        "env": {"PATH": f"{tmp_path}/tools/own:$PATH"},
        "verify": "lint && build && format && test -d /node_modules/.bin",
    }
    stack = await coding({"fixer": script(FIX)}, project=project)
    assert (await stack.task(project="app")).one(CodingCompleted).verification.passed


@pytest.mark.parametrize("ignored", ["*", ""])
async def test_an_editable_install_in_the_checkout_needs_no_settings(coding, repository, ignored):
    (repository / "calc.py").rename(repository / "src" / "calc.py")
    commit(repository, **{".gitignore": "_version.py\nprivate.txt\nshown.txt\n"})
    subprocess.run(
        [sys.executable, "-m", "venv", "--without-pip", repository / ".venv"], check=True
    )
    (repository / ".venv" / ".gitignore").write_text(ignored)
    site = next(repository.glob(".venv/lib/*/site-packages"))
    (site / "app.pth").write_text(f"{repository}/src\n")
    for name in ("src/_version.py", "private.txt", "shown.txt", ".venv/pip.conf"):
        (repository / name).write_text("1\n")
    command = (
        ". .venv/bin/activate && python -c 'import _version' && cat .venv/pip.conf && ls *.txt"
    )
    look = call("run_command", command=command)
    model = doing(look, call("edit_file", path="src/calc.py", old="a - b", new="a + b"))
    stack = await coding({}, model, project={"toolchains": [], "readable": ["shown.txt"]})
    before = fingerprint(repository)

    job = (await stack.task(project="app")).one(CodingCompleted)

    assert results(model)[0] == "notes.txt\nshown.txt\n[It exited with 0.]"
    assert (job.verdict, job.files) == ("Verified.", ("src/calc.py",))
    assert fingerprint(repository) == before


async def test_a_workspaces_links_in_node_modules_lead_into_the_clone(coding, repository):
    for name in ("packages/units", "node_modules/.bin"):
        (repository / name).mkdir(parents=True)
    commit(repository, **{".gitignore": "node_modules/\n", "packages/units/mile": "1600\n"})
    (repository / "node_modules" / "units").symlink_to("../packages/units")
    (runner := repository / "node_modules" / ".bin" / "runner").write_text(
        "#!/bin/sh\ntouch node_modules/.temp && cat node_modules/units/mile\n"
    )
    runner.chmod(0o755)
    edit = call("edit_file", path="packages/units/mile", old="1600", new="1609")
    stack = await coding({}, doing(edit), project={"verify": "runner"})

    job = (await stack.task(project="app")).one(CodingCompleted)

    assert job.verification.output == "1609"
    assert not (repository / "node_modules" / ".temp").exists()


async def test_nothing_is_put_where_an_agents_link_leads(coding, script, repository, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    commit(repository, **{".gitignore": "node_modules/\n_version.py\n"})
    (repository / "web" / "node_modules").mkdir(parents=True)
    for name in ("node_modules/a.js", "_version.py", "index.js"):
        (repository / "web" / name).touch()
    commit(repository)
    stack = await coding({"a": script(f"{FIX}; mv web old; ln -s {outside} web")})
    assert "web" in (await stack.task(project="app")).one(CodingCompleted).files
    assert list(outside.iterdir()) == []
