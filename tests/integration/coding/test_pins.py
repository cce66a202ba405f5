"""How long a mirror keeps the commits of a task's edits."""

import hashlib
import os

import pytest

from shunter.executor.cleanup import release_idle_pins
from shunter.repository.mirror import Mirror
from shunter.testing import call
from tests.support.access import ok
from tests.support.coding import git
from tests.support.scripts import direct
from tests.support.waiting import until

NOTE = call("write_file", path="notes.md", text="The PIN is kingfisher.\n")
ASK = call("ask_user", question="Is that all?")


def has_the_note(stack):
    mirror = Mirror(stack.config, "app").path
    blob = hashlib.sha1(b"blob 23\0The PIN is kingfisher.\n").hexdigest()
    return blob in git(mirror, "cat-file", "--batch-all-objects", "--batch-check")


async def waiting_with_an_edit(coding):
    stack = await coding({}, direct().when("", NOTE, ASK, "Done."))
    id = await stack.submit("Note it", project="app")
    (asked,) = await stack.pending()
    assert has_the_note(stack)
    return stack, id, asked


@pytest.mark.parametrize("packed", [False, True])
async def test_a_deleted_tasks_edits_leave_the_mirror_with_its_branch(
    stack, with_ailog, coding, packed
):
    stack, id, _ = await waiting_with_an_edit(coding)
    await ok(stack.http.post(f"/v1/tasks/{id}/cancel"))
    await stack.finished(id)
    if packed:
        git(Mirror(stack.config, "app").path, "gc")

    (copy,) = (await ok(stack.http.delete(f"/v1/tasks/{id}")))["copies"]
    await until(lambda: not any((Mirror(stack.config, "app").path.parent / "pins").iterdir()))
    assert (copy["kind"], has_the_note(stack)) == ("branch", True)

    await ok(stack.http.post("/v1/projects/app/prune", json={"older_than": "0.001s"}))
    assert not has_the_note(stack)


async def test_a_task_keeps_its_edits_for_as_long_as_it_waits(coding):
    async def months_pass():
        for pin in pins.iterdir():
            os.utime(pin, (0, 0))
        await release_idle_pins(stack.log, stack.config)

    stack, id, asked = await waiting_with_an_edit(coding)
    pins = Mirror(stack.config, "app").path.parent / "pins"
    await months_pass()
    await ok(stack.answer(asked, answer="Yes"))
    assert "branch" in [each.kind for each in (await stack.finished(id)).closing.artifacts]

    await months_pass()

    assert ([*pins.iterdir()], has_the_note(stack)) == ([], True)
