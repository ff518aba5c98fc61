"""Middleware for `create_agent` and deep agents."""

from judgment_graph.middleware.goal import JudgmentMiddleware

__all__ = ["JudgmentMiddleware"]
