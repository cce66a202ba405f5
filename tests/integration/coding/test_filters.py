"""Checkouts whose files pass through a git filter, with the real git-crypt and Git LFS."""

import subprocess

import pytest

from shunter.testing import call
from shunter_schemas import CodingCompleted, CodingRetrying
from tests.support.coding import FIX, commit, git
from tests.support.scripts import direct, results

pytestmark = pytest.mark.slow
EDIT = call("edit_file", path="calc.py", old="a - b", new="a + b")


def stored(job, name):
    shown = ["git", "cat-file", "blob", f"{job.branch}:{name}"]
    return subprocess.run(shown, cwd=job.repository, capture_output=True, check=True).stdout


def every_object(mirror):
    shown = ["git", "cat-file", "--batch", "--batch-all-objects"]
    return subprocess.run(shown, cwd=mirror, capture_output=True, check=True).stdout


@pytest.fixture
def encrypted(repository):
    git(repository, "crypt", "init")
    commit(repository, **{".gitattributes": "*.yml filter=git-crypt\n", "prod.yml": "heron\n"})
    return repository


@pytest.fixture
def large_files(repository):
    git(repository, "lfs", "install", "--local")
    commit(repository, **{".gitattributes": "*.csv filter=lfs -text\n", "tides.csv": "Wick,3\n"})
    return repository


async def test_no_plain_text_of_an_encrypted_file_reaches_the_mirror(coding, encrypted):
    (encrypted / "prod.yml").write_text("kingfisher\n")
    new = call("write_file", path="test.yml", text="kingfisher too\n")
    stack = await coding({}, direct().when("", EDIT, new, "Done."))

    job = (await stack.task(project="app")).one(CodingCompleted)

    assert b"kingfisher" not in every_object(job.repository)
    git(encrypted, "pull", job.repository, job.branch)
    assert (encrypted / "test.yml").read_text() == "kingfisher too\n"


async def test_an_agents_new_file_is_encrypted_too(coding, script, encrypted):
    stack = await coding({"a": script(f"{FIX}; echo kingfisher > test.yml")})
    job = (await stack.task(project="app")).one(CodingCompleted)
    assert stored(job, "test.yml").startswith(b"\0GITCRYPT")


async def test_without_the_filter_such_a_file_is_not_written(coding, script, encrypted):
    git(encrypted, "crypt", "lock")
    writes = call("write_file", path="test.yml", text="kingfisher\n")
    delegates = call("change_code", instructions="Add test.yml.")
    model = direct().when("", writes, delegates, "I can't.")
    stack = await coding({"a": script("echo kingfisher > test.yml")}, model)

    history = await stack.task(project="app")

    assert 'must pass through the git filter "git-crypt"' in results(model)[0]
    assert 'the git filter "git-crypt"' in history.one(CodingRetrying).failure.message
    assert history.of(CodingCompleted) == []


async def test_lfs_files_have_their_content_and_stay_pointers_on_the_branch(coding, large_files):
    (large_files / "ports.csv").write_text("Oban\n")
    more = call("edit_file", path="tides.csv", old="3", new="4")
    looks = call("read_file", path="tides.csv"), call("run_command", command="cat *.csv")
    model = direct().when("", EDIT, more, *looks, "Done.")
    stack = await coding({}, model, project={"verify": "grep -q Wick,4 tides.csv"})

    job = (await stack.task(project="app")).one(CodingCompleted)

    assert results(model)[2:] == ["Wick,4\n", "Oban\nWick,4\n[It exited with 0.]"]
    assert job.verification.passed
    assert stored(job, "tides.csv").startswith(b"version https://git-lfs")
    git(large_files, "pull", job.repository, job.branch)
    assert (large_files / "tides.csv").read_text() == "Wick,4\n"
