"""A loopback stand-in for the two routes of Hugging Face that a download uses."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        """Each repository's files, by their paths."""
        self.sent = 0
        self.breaks_after = None
        self.damages = False
        self.takes_ranges = True


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, hub = unquote(urlsplit(self.path).path), self.server
        for id, files in hub.repositories.items():
            if path.rstrip("/") == f"/api/models/{id}/tree/main":
                return self._answer(200, json.dumps([*map(_entry, files.items())]).encode())
            if (name := path.removeprefix(f"/{id}/resolve/main/")) in files:
                return self._send_file(files[name])
        return self._answer(401, b"{}")

    def _send_file(self, data):
        hub, asked = self.server, self.headers.get("Range", "")
        start = int(asked[6:-1]) if asked and hub.takes_ranges else 0
        rest = bytes(len(data) - start) if hub.damages else data[start:]
        hub.sent += len(rest[: hub.breaks_after])
        self._answer(206 if start else 200, rest, hub.breaks_after)

    def _answer(self, status, body, cut=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


def _entry(file):
    path, data = file
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
    return {"type": "file", "oid": "0" * 40, "size": len(data), "path": path, "lfs": lfs}


@pytest.fixture
def hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()
