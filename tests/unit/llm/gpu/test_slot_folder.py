"""What the folder of saved slots keeps, and what it drops."""

import asyncio
import os
import time

from shunter.base.cancellation import stop
from shunter.bus.subjects import CALL_PREFIX
from shunter.config.root import Config
from shunter.llm.gpu.caches.folder import SavedSlot, SlotFolder
from shunter.llm.gpu.caches.gpu_caches import GpuCaches
from shunter.llm.gpu.caches.prompts import Prompt
from shunter.llm.gpu.placement import devices
from shunter_schemas import Chat, ForgetCaches, Message

DAY = 24 * 3600


def prompt(*texts, client="a"):
    return Prompt.of(client, Chat(messages=[Message(role="user", content=t) for t in texts]))


def add(folder, *, unused=0, **fields):
    name = folder.new_name()
    usual = {"fingerprint": "f", "client": "a", "scopes": {"task"}, "prompt": prompt("Hi.")}
    usual |= {"called_at": time.time(), "tokens": 1, "rewound": False, "read_seconds": 10}
    (folder.path / name).write_bytes(b"0")
    folder.add(SavedSlot(name=name, checksum=0, **usual | {"size": 100} | fields))
    os.utime((folder.path / name).with_suffix(".json"), (time.time() - unused,) * 2)
    return name


def names(folder):
    return {path.name for path in folder.path.glob("*.slot")}


def test_prompts_share_whole_blocks_and_only_within_a_client():
    instructions = "x" * 9000
    first = prompt(instructions + " It is Monday.", "Hi.")
    assert 0.85 < first.share_in(prompt(instructions + " It is Tuesday.", "Hi.")) < 1
    assert first.is_continued_by(prompt(instructions + " It is Monday.", "Hi.", "More."))
    assert first.share_in(prompt(instructions + " It is Monday.", "Hi.", client="b")) == 0


def test_a_full_folder_drops_what_spares_least_for_its_size_and_age(tmp_path):
    folder = SlotFolder(tmp_path)
    kept = {add(folder), add(folder, read_seconds=1000, unused=600)}
    add(folder, read_seconds=1)
    add(folder, size=10_000)
    add(folder, unused=DAY)
    folder.trim(250)
    assert names(folder) == kept


def test_a_note_leads_to_no_file_outside_the_folder_and_others_files_stay(tmp_path):
    (path := tmp_path / "slots").mkdir()
    folder = SlotFolder(path)
    note = (path / (name := add(folder))).with_suffix(".json")
    note.write_text(note.read_text().replace(name, f"../{name}"))
    for own in (tmp_path / name, path / "mine.slot"):
        own.touch()
    folder.trim(0)
    folder.remove_leftovers(older_than=0)
    assert (tmp_path / name).exists()
    assert [file.name for file in path.iterdir()] == ["mine.slot"]


async def test_retention_and_deletion_remove_only_their_own_files(tmp_path):
    server = {"kind": "llama.cpp", "models_dir": tmp_path, "slots_dir": tmp_path}
    config = Config(servers={"s": server}, archive_retention={"tasks": "9d", "call_text": "2d"})
    caches, folder = GpuCaches(config, devices(config)[0]), SlotFolder(tmp_path)
    call, now = f"{CALL_PREFIX}1", time.time()
    task, other = (add(folder, called_at=now - 3 * DAY, client=client) for client in "ab")
    recent = add(folder, scopes={call})
    add(folder, called_at=now - 10 * DAY)
    add(folder, scopes={call}, called_at=now - 3 * DAY)

    sweeping = asyncio.create_task(caches.run())
    await asyncio.sleep(0)
    await stop(sweeping)
    assert names(folder) == {task, other, recent}
    await caches.forget(ForgetCaches(client="a", scope="task"))
    assert names(folder) == {other, recent}
    await caches.forget(ForgetCaches(client="b"))
    assert names(folder) == {recent}
