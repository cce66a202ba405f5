"""Knowledge, on real NATS and PostgreSQL, with an embedder that knows a few words' meanings."""

import asyncio
import subprocess

import asyncpg
import pytest
from starlette.responses import JSONResponse

from shunter.repository.git import ISOLATED
from shunter.testing import Gate, call
from shunter_schemas import GoalPrepared, LlmRequested
from tests.support import documents
from tests.support.ollama import GB, Ollama
from tests.support.scripts import direct
from tests.support.servers import new_folder
from tests.support.waiting import until

FREE = {"usd_per_million_input": 0, "usd_per_million_output": 0}
MEANINGS = [("honey", "honig"), ("mite", "milbe"), ("roof", "dach"), ("customer", "kunde")]


class Embedder(Ollama):
    longest = 10_000

    def __init__(self, folder):
        super().__init__(folder)
        self.weights["embed:latest"] = 12 * GB
        self.embedded = []

    async def _embed(self, name, body):
        await super()._embed(name, body)
        texts = [text.lower() for text in body["input"]]
        if max(map(len, texts)) > self.longest:
            return JSONResponse({"error": "the input length exceeds the context length"}, 400)
        self.embedded += texts
        vectors = [
            [*(int(any(word in text for word in words)) for words in MEANINGS), 0.1]
            for text in texts
        ]
        return JSONResponse({"model": name, "embeddings": vectors, "prompt_eval_count": 7})


@pytest.fixture
def notes(tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "harvest.md").write_text("# Summer\nWe took 40 kg of honey.\n")
    (folder / "care.txt").write_text("Treat the mites in August.\n")
    pages = documents.written("Invoice 17"), documents.written("The roof cost 900 euros.")
    (folder / "invoice.pdf").write_bytes(documents.pdf(*pages))
    return folder


@pytest.fixture
async def embedder(stack, notes, tmp_path, postgres_url):
    server = await Embedder(new_folder(tmp_path / "ollama")).start()
    gpus = {"main": {"vram_gb": 24}}
    stack.configure(postgres_url=postgres_url, gpus=gpus, knowledge={"notes": {"path": notes}})
    server.models = {
        "embed": server.config("embed", vram_gb=12),
        "a": server.config("a", vram_gb=14),
    }
    yield server
    await server.stop()


async def start(stack, embedder=None, **config):
    """Gives a function that has a task make one call of a tool, and gives its result."""
    calls = []
    model = direct().when(lambda prompt: prompt.tool_results, lambda prompt: prompt.last)
    stack.use(model.when("", lambda prompt: calls[-1]))
    if embedder:
        models = stack.config.model_dump(exclude_unset=True)["models"] | embedder.models
        config = {"models": models, "embedding_model": "embed", **config}
    stack.configure(**config)
    await stack.run()

    async def use(tool, task=None, **arguments):
        calls.append(call(tool, **arguments))
        use.history = await stack.task("Look it up", model="scripted", **task or {})
        return model.prompts[-1].tool_results[-1]

    use.model = model
    return use


async def listed(stack):
    return (await stack.http.get("/v1/knowledge")).json()["items"][0]


async def embedded(stack):
    async def is_done():
        own = await listed(stack)
        return own["passages"] and own["passages_to_embed"] == 0

    await until(is_done, limit=60)


async def test_a_goal_finds_a_page_by_words_alone_and_reads_on(stack, notes):
    (notes / "broken.pdf").write_bytes(b"%PDF-1.7 and no more")
    use = await start(stack, knowledge={"notes": {"path": notes, "description": "The apiary"}})

    found = await use("search_knowledge", query="What did the roof cost?")
    assert "notes/invoice.pdf, lines 3-4 (Page 2):\n[Page 2]\nThe roof cost 900 euros." in found
    assert "'broken.pdf' can't be read" in found
    assert "The apiary" in use.model.prompts[0].text
    read = await use("read_knowledge", path="notes/invoice.pdf", start_line=4, end_line=4)
    assert read == "The roof cost 900 euros."
    view = await listed(stack)
    assert (view["files"], view["unread_files"], view["passages_to_embed"]) == (3, 1, None)


async def test_a_search_follows_the_files_and_never_gives_a_withheld_one(stack, notes, tmp_path):
    (notes / ".env").write_text("HONEY=secret-1")
    (tmp_path / "outside.txt").write_text("honey secret-2")
    (notes / "link.txt").symlink_to(tmp_path / "outside.txt")
    use = await start(stack, knowledge={"notes": {"path": notes}})
    found = await use("search_knowledge", query="honey")
    assert ("40 kg" in found, "secret" in found) == (True, False)

    (notes / "new.txt").write_text("More honey: 7 kg.")
    (notes / ".gitignore").write_text("harvest.md")
    found = await use("search_knowledge", query="honey")
    assert ("40 kg" in found, "7 kg" in found) == (False, True)
    for path in (".env", "link.txt", "harvest.md", "../outside.txt"):
        assert "Refused" in await use("read_knowledge", path=f"notes/{path}")


@pytest.mark.parametrize("limit", [{"clients": ["other"]}, {"projects": ["app"]}])
async def test_a_source_is_only_for_its_clients_and_projects(stack, notes, tmp_path, limit):
    (tmp_path / "empty").mkdir()
    knowledge = {"notes": {"path": notes, **limit}, "common": {"path": tmp_path / "empty"}}
    use = await start(stack, knowledge=knowledge)
    assert "No passage matches" in await use("search_knowledge", query="honey")
    assert "40 kg" not in await use("read_knowledge", path="notes/harvest.md")
    in_project = await use("search_knowledge", {"project": "app"}, query="honey")
    assert ("40 kg" in in_project) == ("projects" in limit)


async def test_a_repository_is_fetched_and_searched_while_its_origin_is_away(
    stack, notes, tmp_path
):
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Notes"]):
        await asyncio.to_thread(
            subprocess.run, ["git", *command], cwd=notes, env=ISOLATED, check=True
        )
    use = await start(stack, knowledge={"notes": {"url": notes.as_uri()}})
    assert "40 kg" in await use("search_knowledge", query="honey")

    await stack.stop("executor")
    notes.rename(tmp_path / "moved")
    await stack.start("executor")
    found = await use("search_knowledge", query="honey")
    assert ("40 kg" in found, "Can't fetch" in found) == (True, True)


async def test_a_task_reads_a_further_project_that_it_names(stack, notes):
    projects = {"lib": {"path": notes}, "theirs": {"path": notes, "clients": ["other"]}}
    use = await start(stack, projects=projects)
    found = await use("search_knowledge", {"also_read": ["lib"]}, query="honey")
    assert "lib/harvest.md, lines 1-2 (Summer)" in found
    await use("notify_user", message="Hello")
    assert "search_knowledge" not in [tool.name for tool in use.history.one(GoalPrepared).tools]

    async def refusal(project):
        response = await stack.http.post("/v1/tasks", json={"text": "Hi", "also_read": [project]})
        return response.json()["detail"]

    assert 'has no project "theirs"' in await refusal("theirs")
    changed = await stack.http.patch("/v1/settings?project=lib", json={"cloud": "never"})
    assert changed.is_success, changed.text
    assert '"cloud" is "never" for project "lib"' in await refusal("lib")


async def test_meaning_finds_across_languages_and_only_changes_are_embedded(
    stack, embedder, notes, postgres_url
):
    use = await start(stack, embedder)
    await embedded(stack)
    found = await use("search_knowledge", query="Wann gegen Milben?")
    assert found.split("\n\n")[1].startswith("notes/care.txt")
    calls = [c for c in (await stack.history()).of(LlmRequested) if c.action == "embed"]
    assert all(each.outside.textless for each in calls)
    assert "august" not in "".join(each.model_dump_json() for each in calls).lower()

    await stack.stop("executor")
    embedder.embedded.clear()
    (notes / "care.txt").write_text("Treat the mites in July.\n")
    (notes / "harvest.md").rename(notes / "moved.md")
    await stack.start("executor")
    await until(lambda: embedder.embedded, limit=60)
    await embedded(stack)
    assert embedder.embedded == ["treat the mites in july."]
    database = await asyncpg.connect(postgres_url)
    assert await database.fetchval("SELECT count(*) FROM knowledge_vectors") == 4
    await database.close()


async def test_indexing_shows_its_progress_and_goes_on_after_a_stop(stack, embedder, notes):
    for number in range(100):
        (notes / f"{number}.txt").write_text(f"Hive {number} is well.")
    (notes / "long.txt").write_text("A customer " * 100)
    embedder.longest = 500
    embedder.embed_gate = Gate()
    await start(stack, embedder)
    await until(lambda: embedder.active)
    assert (await listed(stack))["passages_to_embed"] == 105
    assert {each["priority"] for each in (await stack.gpu())["running"]} == {"background"}

    await stack.stop("executor")
    embedder.embed_gate.open()
    await stack.start("executor")
    await embedded(stack)
    assert any(text.startswith("a customer") for text in embedder.embedded)


async def test_only_a_search_that_words_fail_causes_a_swap(stack, embedder):
    use = await start(stack, embedder)
    await embedded(stack)
    embedder.model.when("", "Hi.")
    assert (await stack.chat("a")).is_success

    assert "40 kg" in await use("search_knowledge", query="honey")
    assert list(embedder.loaded) == ["a:latest"]
    assert "40 kg" in await use("search_knowledge", query="Honig")
    assert list(embedder.loaded) == ["embed:latest"]


async def test_an_embedder_in_the_cloud_gets_nothing_without_consent(stack, embedder):
    embedder.models["embed"] |= {"gpu": None, "vram_gb": None, "remote": True}
    embedder.models["embed"] |= FREE
    use = await start(stack, embedder)
    assert "40 kg" in await use("search_knowledge", query="honey")
    assert "is in the cloud" in (await listed(stack))["problems"][0]
    assert embedder.embedded == []

    assert (await stack.http.patch("/v1/settings", json={"cloud": "allow"})).is_success
    await embedded(stack)


async def test_a_reranker_has_the_last_word(stack, notes, tmp_path):
    class Reranker(Ollama):
        async def _handle(self, request):
            texts = (await request.json())["documents"]
            scores = [{"index": n, "relevance_score": "mites" in t} for n, t in enumerate(texts)]
            return JSONResponse({"results": scores[::-1]})

    server = await Reranker(new_folder(tmp_path / "reranker")).start()
    server.models = {"r": {"id": "openai/r", "api_base": f"{server.url}/v1", **FREE}}
    try:
        own = {"embedding_model": None, "rerank_model": "r", "knowledge": {"n": {"path": notes}}}
        use = await start(stack, server, **own)
        found = await use("search_knowledge", query="summer honey took august")
    finally:
        await server.stop()
    assert found.index("care.txt") < found.index("harvest.md")


async def test_memories_and_tools_are_found_in_another_language(stack, embedder):
    tools = {
        f"t{n}": {"description": about, "method": "GET", "url": "http://127.0.0.1:1/"}
        for n, about in enumerate([*["Tell the time."] * 30, "Look a customer up."])
    }
    use = await start(stack, embedder, http_tools=tools, knowledge={})
    for lesson in ("Plan early.", "The roof leaks.", "Be on time.", "Wear gloves."):
        await use("remember", {"project": "app"}, text=lesson)
    recalled = await use("recall", {"project": "app"}, query="Dach")
    assert recalled.startswith("- The roof leaks.")
    assert "tools: http__t30, " in await use("search_tools", query="Kunde")
