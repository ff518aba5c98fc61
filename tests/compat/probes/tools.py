"""The ten tools, from LangChain and over MCP: their names, arguments and results."""

import json
import os
import subprocess
from unittest import mock

from judgment_graph.tools import ledger_tools
from tests.compat import scenes
from tests.compat.facts import at_least, exactly, shape
from tests.compat.sandbox import JUDGMENT


def _arguments(source, name, schema):
    """As a signature of keywords, which is how a model calls a tool, and the JSON types that each takes."""
    parameters = []
    for key, about in schema["properties"].items():
        parameters.append([key, "keyword_only", None if key in schema.get("required", ()) else repr(about["default"])])
        yield f"{source} {name}({key})", at_least(kind["type"] for kind in about.get("anyOf", [about]))
    yield f"{source} {name}", {"signature": {"async": False, "parameters": parameters}}


def _listed_over_mcp():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "compat", "version": "1"}}
    with subprocess.Popen([*JUDGMENT, "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def send(method, **more):
            print(json.dumps({"jsonrpc": "2.0", "method": method, **more}), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"] if "id" in more else None

        send("initialize", id=1, params=hello)
        send("notifications/initialized")
        tools = send("tools/list", id=2)["tools"]
    return tools, server.returncode


def _results(tools):
    def call(name, **args):
        return tools[f"ivd_judgment_{name}"].invoke(args)

    yield "init", call("init", domains=["support"])
    captured = [call("capture", raw_correction=f"Correction {n}.", domain="support") for n in range(3)]
    yield "capture", captured[0]
    ids = [result["entry_id"] for result in captured]
    yield "codify", call("codify", entry_id=ids[0])
    saved = [call("save_codified", entry_id=id, codified_yaml=json.dumps(scenes.FIVE_FIELDS)) for id in ids]
    yield "save_codified", saved[0]
    runs = {"run_a": {"ref": "a"}, "run_b": {"ref": "b"}, "observed_differences": ["One is shorter"]}
    yield "pair", call("pair", domain="support", diagnostic_hypotheses=scenes.HYPOTHESES, **runs)
    yield "detect_patterns", (detected := call("detect_patterns"))
    yield "inject_context", call("inject_context", domain="support", task_type="Refunds")
    pattern = detected["promoted_patterns"][0]["pattern_id"]
    yield "propose_recommendation", call("propose_recommendation", pattern_id=pattern)
    yield "resolve", call("resolve", entry_id=ids[0], outcome="Fixed.", held=True)
    yield "check_installed", call("check_installed")
    yield "a failure", call("codify", entry_id="unknown")
    with mock.patch.dict(os.environ, IVD_JUDGMENT_TOOLS_ENABLED="false"):
        disabled = call("check_installed")
    yield "switched off", disabled


def facts(model):
    tools = {tool.name: tool for tool in ledger_tools(scenes.new_workspace())}
    for name, tool in tools.items():
        yield from _arguments("LangChain", name, tool.args_schema.model_json_schema())
    for name, result in _results(tools):
        yield f"{name}: ok", exactly(result["ok"])
        yield f"{name}: result", shape(result)
    listed, code = _listed_over_mcp()
    yield "judgment mcp: exit code", exactly(code)
    for tool in listed:
        yield from _arguments("MCP", tool["name"], tool["inputSchema"])
