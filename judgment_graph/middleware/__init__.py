"""Middleware for `create_agent` and deep agents."""

from judgment_graph.middleware.goal import JudgmentMiddleware
from judgment_graph.middleware.tool_approval import ToolApprovalMiddleware

__all__ = ["JudgmentMiddleware", "ToolApprovalMiddleware"]
