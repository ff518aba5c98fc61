"""A loopback server that plays back scripted replies in the wire formats of five providers."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    """`text` is sent as the structured answer when one was asked for, unless `prose` is set."""

    text: str = ""
    prose: bool = False
    finish: str = "stop"
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    error: object = None
    """With a failing status, the body in place of a plain one."""


def _openai(reply, request):
    refused = reply.finish == "refusal"
    message = {
        "role": "assistant",
        "content": None if refused else reply.text,
        "refusal": reply.text if refused else None,
    }
    return {
        "id": f"chatcmpl-{time.monotonic_ns()}",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if refused else reply.finish}],
        "usage": {"prompt_tokens": 90, "completion_tokens": 10, "total_tokens": 100},
    }


def _anthropic(reply, request):
    block = {"type": "text", "text": reply.text}
    if request.get("tools") and not reply.prose:
        with suppress(ValueError):
            block = {"type": "tool_use", "id": "toolu_1", "name": "Verdict", "input": json.loads(reply.text)}
    return {
        "id": f"msg_{time.monotonic_ns()}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [block],
        "stop_reason": {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal"}[reply.finish],
        "usage": {"input_tokens": 90, "output_tokens": 10},
    }


def _gemini(reply, request):
    finish = {"stop": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[reply.finish]
    return {
        "candidates": [{"content": {"role": "model", "parts": [{"text": reply.text}]}, "finishReason": finish}],
        "usageMetadata": {"promptTokenCount": 90, "candidatesTokenCount": 10, "totalTokenCount": 100},
    }


def _bedrock(reply, request):
    return {
        "output": {"message": {"role": "assistant", "content": [{"text": reply.text}]}},
        "stopReason": {"stop": "end_turn", "length": "max_tokens", "refusal": "guardrail_intervened"}[reply.finish],
        "usage": {"inputTokens": 90, "outputTokens": 10, "totalTokens": 100},
        "metrics": {"latencyMs": 1},
    }


def _ollama(reply, request):
    said = {"model": request["model"], "message": {"role": "assistant", "content": reply.text}}
    return said | {"done": True, "done_reason": reply.finish, "prompt_eval_count": 90, "eval_count": 10}


_BY_PATH = {"/messages": _anthropic, ":generateContent": _gemini, "/converse": _bedrock, "/api/chat": _ollama}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = server.replies[min(len(server.requests), len(server.replies) - 1)]
        reply = reply(request) if callable(reply) else reply
        server.requests.append(request)
        server.times.append(time.monotonic())
        server.paths.append(self.path)
        server.request_headers.append(self.headers)
        server.closing.wait(reply.delay)
        with suppress(ConnectionError):
            server.respond(self, reply, request)

    def log_message(self, *args):
        pass


def send(handler, status, body, headers=()):
    handler.send_response(status)
    for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **dict(headers)}.items():
        handler.send_header(name, str(value))
    handler.end_headers()
    handler.wfile.write(body)


def _as_provider(handler, reply, request):
    said = reply.text or "no"
    body = reply.error or {"type": "error", "message": said, "error": {"type": "api_error", "message": said}}
    if reply.status == 200:
        body = next((form for end, form in _BY_PATH.items() if handler.path.endswith(end)), _openai)(reply, request)
    send(handler, reply.status, json.dumps(body).encode(), reply.headers)


@contextmanager
def serving(respond=_as_provider):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.replies, server.requests, server.times, server.paths, server.request_headers = [], [], [], [], []
    server.respond, server.closing, server.url = respond, threading.Event(), f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()
