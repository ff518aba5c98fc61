"""The ledger's tools as an MCP server. Needs the `mcp` extra."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from judgment_graph.tools import LedgerTools
from judgment_graph.workspace import Workspace

try:
    from mcp.server import MCPServer
except ImportError as error:
    raise ImportError("The MCP server needs the extra `mcp`: install judgment-graph[mcp].") from error


def serve(home: Workspace, roots: Sequence[Path], domain: str | None, from_person: bool) -> None:
    """Serve the ledger's tools over standard input and output, until the client hangs up."""
    server = MCPServer("judgment", log_level="WARNING")
    for function in LedgerTools(home, roots, domain, from_person).functions():
        server.add_tool(function)
    server.run("stdio")
