"""Coding agents for `goal_loop`. The other modules here put graphs and functions behind the same interface."""

from judgment_graph.agents.acp import acp_agent
from judgment_graph.agents.command import command_agent

__all__ = ["acp_agent", "command_agent"]
