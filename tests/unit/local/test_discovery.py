import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from shunter.local import discovery
from shunter.local.folder import Folder


@pytest.fixture
def ollama(monkeypatch):
    """Lists models as Ollama does. The real one is met in the tests of the starter model."""
    capabilities, loaded = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            names = loaded if self.path == "/api/ps" else capabilities
            self.reply({"models": [{"model": name} for name in names]})

        def do_POST(self):
            name = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"]
            self.reply(
                {"capabilities": capabilities[name], "model_info": {"x.context_length": 8192}}
            )

        def reply(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield capabilities, loaded
        server.shutdown()


def test_a_running_ollama_gives_a_local_chat_model_and_a_loaded_one_first(ollama):
    capabilities, loaded = ollama
    capabilities |= {"embed": ["embedding"], "big:120b-cloud": ["completion"]}
    assert discovery.running_ollama() is None
    assert (
        discovery.ollama_tables(discovery.ollama_url(), {})["servers"]["ollama"]["kind"] == "ollama"
    )

    capabilities |= {"new": ["completion"], "old": ["completion"]}
    assert discovery.running_ollama().config["id"] == "ollama_chat/new"
    loaded.append("old")
    found = discovery.running_ollama()
    assert found.config == {"id": "ollama_chat/old", "api_base": discovery.ollama_url()}


def test_no_ollama_is_no_error(monkeypatch, tmp_path):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{Folder(tmp_path).port('free')}")
    assert discovery.running_ollama() is None


def test_an_ollama_that_ran_last_time_or_is_installed_is_waited_for(ollama, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    ollama[0]["chat"], folder = ["completion"], Folder(tmp_path)
    assert discovery.expected_ollama(folder, {}) is None
    discovery.remember_ollama(folder, discovery.running_ollama())
    assert list(discovery.expected_ollama(folder, {})["models"]) == ["chat"]

    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{folder.port('free')}")
    assert discovery.expected_ollama(folder, {}) is None
    (tmp_path / "ollama").touch(0o755)
    assert (
        discovery.expected_ollama(folder, {})["servers"]["ollama"]["url"] == discovery.ollama_url()
    )


def test_a_paid_model_is_used_only_after_a_yes(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    said = []
    assert discovery.provider_key(said.append, confirm=None) is None
    assert "needs consent" in said[0]
    assert discovery.provider_key(said.append, confirm=lambda _: False) is None
    found = discovery.provider_key(said.append, confirm=lambda question: "bill you" in question)
    assert found.config == {"id": "anthropic/claude-sonnet-4-6", "api_key_env": "ANTHROPIC_API_KEY"}
