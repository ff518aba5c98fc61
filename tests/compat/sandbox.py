"""Where probes and examples run: an empty folder, a clean environment, and a scripted `openai:` model on loopback.

It uses no fixture, so that the recorder can use it too, and so that other tests' helpers are free to change.
"""

import json
import os
import sys
import tempfile
import threading
from contextlib import chdir, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

import judgment_graph

CHECKOUT = Path(judgment_graph.__file__).parents[1]
JUDGMENT = [sys.executable, "-m", "judgment_graph.cli"]
_FOREIGN = ("JUDGMENT_", "IVD_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_")


class _Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        replies = self.server.replies
        message = {"role": "assistant", "content": replies.pop(0) if replies[1:] else replies[0]}
        reply = {
            "id": f"chatcmpl-{len(self.server.requests)}",
            "object": "chat.completion",
            "created": 1,
            "model": request.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def sandbox():
    """Yields the model's server. It plays its `replies`, repeats the last, and keeps each body in `requests`."""
    with tempfile.TemporaryDirectory() as scratch, HTTPServer(("127.0.0.1", 0), _Model) as server:
        server.replies, server.requests, server.url = ["Done."], [], f"http://127.0.0.1:{server.server_port}"
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)} | {
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OPENAI_API_KEY": "test",
            "XDG_STATE_HOME": str(Path(scratch, "state")),
            "LOGNAME": "ops",
            "PYTHONPATH": str(CHECKOUT),  # So that children run the same code, whatever is installed.
        }
        (project := Path(scratch, "project")).mkdir()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with mock.patch.dict(os.environ, environment, clear=True), chdir(project):
                yield server
        finally:
            server.shutdown()
