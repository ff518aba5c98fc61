"""The middleware's part of an agent's state."""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import AgentState
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr

from judgment_graph.deciding.judgment import Judgment, read_judgment
from judgment_graph.nodes.state import CRITERIA, GOAL, JUDGMENT


class State(AgentState[Any]):
    goal: NotRequired[Annotated[str, GOAL]]
    criteria: NotRequired[Annotated[list[str], CRITERIA]]
    judgment: NotRequired[Annotated[dict[str, Any], JUDGMENT, OmitFromInput]]
    # We work from a private copy, which no subagent or caller can write, and publish it as `judgment`.
    _judgment: NotRequired[Annotated[dict[str, Any], PrivateStateAttr]]
    _judgment_refusal: NotRequired[Annotated[str | None, PrivateStateAttr]]


def for_nodes(state: Mapping[str, Any]) -> dict[str, Any]:
    """The state as the nodes expect it."""
    view = {key: value for key, value in state.items() if not key.startswith(("_judgment", "jump_to"))}
    return view | {"judgment": state.get("_judgment")}


def stored(state: object) -> Any:
    """The private `judgment`, if there is one."""
    return state.get("_judgment") if isinstance(state, Mapping) else None


def active(state: object) -> Judgment | None:
    """The goal that the agent is working on, if it is."""
    judgment = stored(state)
    return read_judgment(judgment) if judgment and judgment["status"] == "active" else None


def is_held(state: object) -> bool:
    return "held" in (stored(state) or {}).get("run", ())


def refuse_bad_input(state: Mapping[str, Any]) -> None:
    """Raise the `ValueError` that the start of the turn put off."""
    if refusal := state.get("_judgment_refusal"):
        raise ValueError(refusal)
