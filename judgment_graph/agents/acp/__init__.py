"""Coding agents that speak the Agent Client Protocol. The SDK is imported only when one is made."""

from judgment_graph.agents.acp.agent import AcpAgent, acp_agent

__all__ = ["AcpAgent", "acp_agent"]
