"""What a node can learn about the run that it is in. Outside a graph, it learns that there is none."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_stream_writer
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.runtime import get_runtime

from judgment_graph._util.hiding import step_config
from judgment_graph._util.validation import thread_name

CLAIM = "judgment_claim"
"""The metadata key under which a continuation names its question. Checkpoints keep it."""
USER, ANY_USER = "judgment_user", "judgment_any_user"
"""Those under which it names the user who began the work, and says that it may run as another."""
AUTH_USER = "langgraph_auth_user_id"
"""Where an Agent Server puts the identity of a run's caller."""
OTHER_USER = "was begun by another user of the server, and would go on with this caller's rights."
"""Part of the error, by which a worker knows that nothing has run."""
LANGCHAIN_AGENT, DEEP_AGENT = "langchain_create_agent", "deepagents"
"""What `create_agent` and `create_deep_agent` call their graphs, in the metadata `ls_integration`."""


def checkpointer() -> BaseCheckpointSaver[Any] | None:
    """The only use of this constant, which LangGraph plans to remove. A thread id does not tell."""
    saver: BaseCheckpointSaver[Any] | None = step_config().get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)
    return saver or None


def thread_id() -> str | None:
    given = step_config().get("configurable", {}).get("thread_id")
    return None if given is None else str(given)


def namespace() -> str:
    return str(step_config().get("configurable", {}).get("checkpoint_ns", ""))


def graph_namespace() -> str:
    """The namespace in which this node's graph keeps its checkpoints."""
    return namespace().rpartition("|")[0]


def node_path() -> list[str]:
    """The names of the nodes from the root graph down to this one."""
    return [part.partition(":")[0] for part in namespace().split("|") if ":" in part]


def recursion_limit() -> int | None:
    return step_config().get("recursion_limit")


def run_context() -> Any:
    return get_runtime().context if namespace() else None


def domain_in(context: object) -> Any:
    return context.get("domain") if isinstance(context, Mapping) else getattr(context, "domain", None)


def context_domain() -> Any:
    return domain_in(run_context())


def in_deep_agent() -> bool:
    return bool(step_config().get("metadata", {}).get("ls_integration") == DEEP_AGENT)


def in_model_node() -> bool:
    """Whether this is the step in which a prebuilt agent calls its model."""
    where = step_config().get("metadata", {})
    return where.get("langgraph_node") == "model" and where.get("ls_integration") in (LANGCHAIN_AGENT, DEEP_AGENT)


def is_first_step() -> bool:
    """Whether no node has run on this thread before, so that all of the state is input."""
    return bool(step_config().get("metadata", {}).get("langgraph_step") == 1)


@dataclass(frozen=True)
class ThreadPosition:
    """Where a checkpointed run stands."""

    thread_id: str
    checkpoint_id: str
    """The root graph's checkpoint, which does not move while a subgraph runs."""
    claim: str | None
    served_by: dict[str, str] | None
    """What an Agent Server calls the graph and the assistant and, if it has authentication, the `user`."""


def position() -> ThreadPosition | None:
    """Every step of ours begins here, so this also refuses a worker that would lend a thread its own rights."""
    if checkpointer() is None:
        return None
    config = step_config()
    configurable, metadata = config["configurable"], config.get("metadata", {})
    thread, caller = thread_name(configurable.get("thread_id")), configurable.get(AUTH_USER)
    if (user := metadata.get(USER) or caller) != caller and not metadata.get(ANY_USER):
        raise RuntimeError(f"Thread {thread!r} {OTHER_USER}")  # The server hides the words of other classes.
    served_by = {key: str(configurable[key]) for key in ("graph_id", "assistant_id") if configurable.get(key)}
    return ThreadPosition(
        thread_id=thread,
        checkpoint_id=next(iter(configurable["checkpoint_map"].values())),
        claim=metadata.get(CLAIM),
        served_by=served_by | ({"user": str(user)} if user else {}) if len(served_by) == 2 else None,
    )


def send(event: str, **details: Any) -> None:
    """Send an event to `stream_mode="custom"`."""
    if "checkpoint_ns" in step_config().get("configurable", {}):
        get_stream_writer()({"type": "judgment", "event": event, **details})


def without_checkpoints() -> dict[str, Any]:
    """The config for a subgraph that has no checkpointer.

    It would inherit `durability="sync"`, and then wait for a checkpoint that it never writes.
    """
    inherited = step_config().get("configurable", {})
    return {"configurable": {key: "async" if "durability" in key else value for key, value in inherited.items()}}
