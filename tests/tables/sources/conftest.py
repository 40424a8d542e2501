import functools
import http.server
import threading
import time
from types import SimpleNamespace

import pytest


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if not self.server.answers:
            return super().do_GET()
        status, headers, body = self.server.answers.pop(0)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """On loopback, gives its `answers` of (status, headers, body) in turn and then serves its `folder`."""
    monkeypatch.setenv("GRAPHDSL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for module in ("pooch.core", "graphdsl.tables.sources.library"):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
    folder = tmp_path / "served"
    folder.mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as serving:
        serving.folder, serving.url = folder, f"http://127.0.0.1:{serving.server_port}"
        serving.asked, serving.answers = [], []
        threading.Thread(target=serving.serve_forever, args=(0.01,)).start()
        yield serving
        serving.shutdown()
