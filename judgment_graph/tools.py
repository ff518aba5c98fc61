"""The ledger as LangChain tools."""

from __future__ import annotations

from langchain_core.tools import BaseTool, StructuredTool

from judgment_graph.ledger_tools import LedgerTools
from judgment_graph.validation import flag, nonblank
from judgment_graph.workspace import Workspace, checked_workspace

__all__ = ["ledger_tools"]


def ledger_tools(workspace: Workspace, *, domain: str | None = None, from_person: bool = False) -> list[BaseTool]:
    """The ten tools. They reach nothing outside the folder that holds the workspace, and cannot approve a fix.

    Args:
        domain: The only domain that they may read or write.
        from_person: A person stands behind what they capture. Otherwise it is `source: runtime`.
    """
    only = None if domain is None else nonblank("domain", domain)
    folder = checked_workspace(workspace).path
    roots = [folder.parent, folder] if folder else []
    tools = LedgerTools(workspace, roots, only, flag("from_person", from_person))
    return [StructuredTool.from_function(function) for function in tools.functions()]
