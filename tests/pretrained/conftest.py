import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants


class Handler(BaseHTTPRequestHandler):
    """The routes of the hub that describe a repository and serve its files."""

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append((self.command, path))
        hub.awake.wait()
        file = path.partition("/resolve/")[2].partition("/")[2]
        if hub.refusal and (file or hub.refusal[1] != "GatedRepo"):
            self.reply(hub.refusal[0], b"", {"X-Error-Code": hub.refusal[1]})
        elif "/tree/" in path:
            sizes = {name: len(body) for name, body in hub.files.items()} | hub.claimed_sizes
            listing = [{"type": "file", "path": name, "size": size, "oid": "0"} for name, size in sizes.items()]
            self.reply(200, json.dumps(listing).encode(), {})
        elif path.startswith("/api/models/"):
            self.reply(200, json.dumps({"id": path.removeprefix("/api/models/")}).encode(), {})
        elif file in hub.files:
            body = hub.files[file]
            self.reply(200, body, {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha1(body).hexdigest()})
        else:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.claimed_sizes, self.requests, self.refusal = {}, {}, [], None
        self.awake = threading.Event()
        self.awake.set()

    def publish(self, folder):
        self.files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    @property
    def downloads(self):
        paths = [path for verb, path in self.requests if verb == "GET" and "/resolve/" in path]
        return {path.partition("/resolve/")[2].partition("/")[2] for path in paths}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local hub that serves the same files under every name, and an empty cache."""
    server = Hub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    server.awake.set()
    server.shutdown()
    server.server_close()
