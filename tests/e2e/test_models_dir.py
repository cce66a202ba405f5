"""Shunter runs a real llama.cpp on a folder of GGUF files, which its commands fill."""

import json
import os
import shutil

import httpx
import ollama
import openai
import pytest

from benchmarks.random_model import write_model
from benchmarks.real_llama import llama_binary
from shunter.llm.gpu.cards import all_cards
from tests.support.saved_slots import ARGUMENTS, HISTORY, NEW, Chat, letters, servers
from tests.support.system import TOKEN
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

SERVER = '[servers.local]\nkind = "llama.cpp"\nmodels_dir = "my models"\n'
SERVER += f"arguments = {json.dumps(ARGUMENTS)}\n"
REPO = "bees/Hive-GGUF"
HI = [{"role": "user", "content": "Hi."}]


@pytest.fixture
def models(system, hub, tmp_path):
    """The folder. The hub has a model in three quantisations, one of them split."""
    system.env["PATH"] += os.pathsep + str(_folder_with_llama_server(tmp_path))
    system.env["HF_ENDPOINT"] = hub.url
    system.configure(SERVER)
    (source := tmp_path / "source").mkdir()
    write_model(source / "Hive-Q4_K_M.gguf", "full")
    write_model(source / "Hive-Q8_0.gguf", "hybrid", parts=2)
    files = {path.name: path.read_bytes() for path in source.iterdir()}
    hub.repositories[REPO] = {
        **{f"Q8_0/{name}" if "Q8" in name else name: data for name, data in files.items()},
        "Hive-F16.gguf": bytes(60 << 20),
        "README.md": b"Bees.",
    }
    hub.repositories["bees/Hive"] = {"model.safetensors": b"0"}
    (folder := system.folder / "my models").mkdir()
    return folder


def _folder_with_llama_server(tmp_path):
    (folder := tmp_path / "bin").mkdir()
    (folder / "llama-server").symlink_to(llama_binary())
    return folder


def as_ollama(system):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return ollama.Client(f"{system.status['url']}/ollama", headers=headers, trust_env=False)


def test_add_says_what_fits_resumes_and_refuses_a_damaged_file(system, hub, models):
    system.configure(f"[gpus.card]\nvram_gb = 0.05\n{SERVER}")
    told = system.shunter("model", "add", REPO, "--dry-run").stderr.splitlines()
    assert next(line for line in told if line.startswith(">")).split()[1] == f"{REPO}:Q4_K_M"
    assert ["partly in RAM" in line for line in told[1:]] == [False, False, True]
    assert hub.sent == 0

    hub.breaks_after = 2 << 20
    assert "resume" in system.shunter("model", "add", REPO).stderr
    assert system.json("model", "list")["items"] == []
    hub.breaks_after = None
    added = system.json("model", "add", f"hf.co/{REPO}:q4_k_m")
    data = hub.repositories[REPO]["Hive-Q4_K_M.gguf"]
    assert (added["name"], hub.sent) == (f"{REPO}:Q4_K_M", len(data))
    assert (models / REPO / "Hive-Q4_K_M.gguf").read_bytes() == data
    assert system.json("model", "add", REPO) == added
    assert hub.sent == len(data)

    hub.damages = True
    assert "damaged" in system.shunter("model", "add", f"{REPO}:Q8_0").stderr
    hub.damages, hub.breaks_after = False, 1 << 20
    system.shunter("model", "add", f"{REPO}:Q8_0")
    hub.breaks_after, hub.takes_ranges = None, False
    assert system.json("model", "add", f"{REPO}:Q8_0")["name"] == f"{REPO}:Q8_0"

    for name in (f"{REPO}:Q8_0", "Hive-Q4_K_M"):
        assert system.shunter("model", "remove", name).returncode == 0
    assert list(models.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["add", "qwen3:8b"], "no repository of Hugging Face"),
        (["add", "../.."], "no name of a repository"),
        (["add", "bees/Gated"], "HF_TOKEN"),
        (["add", "bees/Hive"], "has no GGUF file"),
        (["add", f"{REPO}:Q8"], "Q8_0"),
        (["remove", "wasp"], 'no model "wasp"'),
        (["list", "--server", "other"], 'No server "other"'),
    ],
)
def test_a_wrong_name_is_explained(system, models, arguments, cause):
    done = system.shunter("model", *arguments)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_every_file_is_served_swapped_and_kept_with_no_other_setting(system, models):
    write_model(models / "whole.gguf", "full")
    write_model(models / "split.gguf", "hybrid", parts=3)
    write_model(models / "window.gguf", "window")
    (models / "broken.gguf").write_bytes(b"GGUF")
    sizes = "".join(f"[models.{name}]\nvram_gb = 0.6\n" for name in ("whole", "split", "window"))
    system.configure(f"[gpus.card]\nvram_gb = 1\n{SERVER}{sizes}")
    chats = [Chat(system.up(), "whole")]
    chats += [Chat(system, name) for name in ("split", "window")]
    for _ in range(3):
        read = [chat.turn() for chat in chats]
    assert max(read) < NEW
    assert all(chat.is_as_after_a_fresh_read() for chat in chats)

    (server,) = servers(system)
    port = server.cmdline()[server.cmdline().index("--port") + 1]
    assert httpx.get(f"http://127.0.0.1:{port}/slots", trust_env=False).status_code == 401
    assert system.shunter("reload").returncode == 0
    assert chats[-1].turn() < NEW
    assert servers(system) == [server]

    with pytest.raises(openai.APIStatusError, match="did not load broken"):
        Chat(system, "broken").turn()
    assert chats[0].turn() < NEW

    before = servers(system)
    write_model(models / "new.tmp", "full", seed=2)
    (models / "new.tmp").rename(models / "whole.gguf")
    wait_for(lambda: servers(system) != before)
    assert chats[0].turn() > NEW
    assert "Its models: 4" in system.shunter("doctor").stdout


def test_a_tasks_conversation_is_kept_too(system, models):
    for name in ("own", "other"):
        write_model(models / f"{name}.gguf", "full")
    tables = "[models.own]\nvram_gb = 0.6\nmax_output_tokens = 5\n[models.other]\nvram_gb = 0.6\n"
    system.configure(f"[gpus.card]\nvram_gb = 1\n{SERVER}{tables}")
    client = system.up().client
    client.set_up_conversation("talk", system_prompt="Answer.", model="own")
    for text in (letters(HISTORY), "Go on."):
        task = client.run(text, conversation="talk")
        Chat(system, "other", size=5).turn()
    (row,) = system.rows(task.id, 1)
    assert row.cached_prompt_tokens > HISTORY


def test_ollamas_client_pulls_calls_and_deletes_a_model(system, hub, models):
    name = f"hf.co/{REPO}:Q8_0"
    with as_ollama(system.up()) as client:
        assert REPO not in str(client.list().models)
        reports = list(client.pull(name, stream=True))
        assert reports[-1].status == "success"
        assert {each.completed for each in reports} >= {each.total for each in reports}
        sent = hub.sent
        assert (client.pull(name).status, hub.sent) == ("success", sent)

        (listed,) = (each for each in client.list().models if REPO in each.model)
        assert (listed.model, listed.size, listed.details.family) == (f"{REPO}:Q8_0", sent, "lfm2")
        shown = client.show(name)
        assert shown.modelinfo["lfm2.context_length"] == 16384
        assert shown.capabilities == ["completion", "thinking"]
        assert client.ps().models == []
        assert client.chat(name, HI, options={"num_predict": 5}).eval_count == 5
        assert client.generate(name, "Hi.", options={"num_predict": 5}).eval_count == 5
        (running,) = client.ps().models
        assert (running.model, bool(running.size_vram)) == (listed.model, bool(all_cards()))

        for wrong, cause in (("llama3", "no repository"), ("hf.co/bees/Gated", "HF_TOKEN")):
            with pytest.raises(ollama.ResponseError, match=cause):
                client.pull(wrong)
        with pytest.raises(ollama.ResponseError, match="no Ollama server"):
            client.copy(name, "other")
        assert client.delete(name).status == "success"
        assert list(models.iterdir()) == []
        wait_for(lambda: not servers(system))
        for gone in (lambda: client.chat(name, HI), lambda: client.delete(name)):
            with pytest.raises(ollama.ResponseError) as refusal:
                gone()
            assert refusal.value.status_code == 404


def test_without_a_llama_server_on_path_one_is_installed(system):
    (folder := system.folder / "my models").mkdir()
    write_model(folder / "whole.gguf", "full")
    system.configure(SERVER)
    paths = system.env["PATH"].split(os.pathsep)
    system.env["PATH"] = os.pathsep.join(
        p for p in paths if not shutil.which("llama-server", path=p)
    )
    assert Chat(system.up(limit=280), "whole").turn() > HISTORY
    assert "programs/llama.cpp-" in servers(system)[0].exe()
