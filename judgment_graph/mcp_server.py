"""The ledger's tools as an MCP server. Needs the `mcp` extra."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from judgment_graph.tools import PREFIX, LedgerTools, Result
from judgment_graph.workspace import Workspace

try:
    from mcp.server import MCPServer
    from mcp.types import CallToolResult, TextContent, ToolAnnotations
except ImportError as error:
    raise ImportError("The MCP server needs the extra `mcp`: install judgment-graph[mcp].") from error

_READ_ONLY = {"codify", "inject_context", "check_installed"}
_REWRITING = {"save_codified", "detect_patterns", "propose_recommendation", "resolve"}
_IDEMPOTENT = _READ_ONLY | {"init", "detect_patterns"}


def _annotations(name: str) -> ToolAnnotations:
    return ToolAnnotations(
        title=name.replace("_", " ").capitalize(),
        read_only_hint=name in _READ_ONLY,
        destructive_hint=name in _REWRITING,
        idempotent_hint=name in _IDEMPOTENT,
        open_world_hint=False,
    )


def _with_error_flag(tool: Callable[..., Result]) -> Callable[..., Any]:
    """A refusal keeps its mapping, and gets the protocol's `isError` too."""

    @functools.wraps(tool)
    def answer(*args: Any, **kwargs: Any) -> Result | CallToolResult:
        if (result := tool(*args, **kwargs))["ok"]:
            return result
        text = TextContent(type="text", text=json.dumps(result, ensure_ascii=False, indent=2))
        return CallToolResult(content=[text], structured_content=result, is_error=True)

    return answer


def serve(home: Workspace, roots: Sequence[Path], domain: str | None, from_person: bool) -> None:
    """Serve the ledger's tools over standard input and output, until the client hangs up."""
    server = MCPServer("judgment", log_level="WARNING")
    for function in LedgerTools(home, roots, domain, from_person).functions():
        server.add_tool(_with_error_flag(function), annotations=_annotations(function.__name__.removeprefix(PREFIX)))
    server.run("stdio")
