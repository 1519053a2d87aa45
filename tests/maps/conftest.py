import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from geosplat.maps import download


class Server(ThreadingHTTPServer):
    """Answers each path with `answer(path)`: a status and a body, and perhaps headers."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.answer = lambda path: (404, b"")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, body, *headers = self.server.answer(self.path)
        if status == 200 and "Range" in self.headers:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            headers.append(("Content-Range", f"bytes {first}-{min(last, len(body) - 1)}/{len(body)}"))
            status, body = 206, body[first : last + 1]
        self.send_response(status)
        for header in [("Content-Length", len(body)), *headers]:
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(download, "user_cache_dir", lambda name: tmp_path / "cache")
    monkeypatch.setattr(download, "BACKOFF_S", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()
