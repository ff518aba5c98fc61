"""The state that the nodes share, and ways to read it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from langchain_core.messages import AnyMessage, BaseMessage, HumanMessage
from langgraph.channels import LastValue
from langgraph.graph import add_messages
from pydantic import Field
from typing_extensions import TypedDict

from judgment_graph.agents.values import fields_of

LOOP_KEYS = ("goal", "criteria", "judgment")
KEPT = "_agent"
"""Where `goal_loop` keeps those of the agent's keys that are neither input nor output."""
# For the forms that clients draw from a graph's JSON schemas.
GOAL = Field(description="What must be true when the agent is done. It is consumed when the work starts.")
CRITERIA = Field(description="Sentences that must each hold. They are optional, and are consumed with the goal.")
JUDGMENT = Field(description='How the goal stands. Only the `status` "satisfied" means that it is verified.')


if TYPE_CHECKING:
    from judgment_graph.deciding.judgment import Judgment

    JudgmentValue: TypeAlias = Judgment
else:  # A schema that validates would drop the keys of later releases, and refuse the `{}` that clears it.
    JudgmentValue = dict[str, Any]


class OneStep(LastValue[Any]):
    """Input that only the next step sees, so that refused input does not haunt the following turn."""

    def update(self, values: Sequence[Any]) -> bool:
        stale = not values and self.is_available() and self.get() not in (None, "", [])
        return super().update([None] if stale else values)


class JudgmentState(TypedDict, total=False):
    """Extend this, or give your own schema these four keys."""

    messages: Annotated[list[AnyMessage], add_messages]
    goal: str
    criteria: list[str]
    judgment: JudgmentValue


def as_mapping(state: object) -> Mapping[str, Any]:
    """A graph's state as a mapping, whether its schema is a `TypedDict`, a pydantic model or a dataclass."""
    if isinstance(state, Mapping):
        return state
    if (fields := fields_of(state)) is None:
        raise TypeError(f"State is a mapping, a pydantic model or a dataclass, got {type(state).__name__}.")
    # An empty goal is the field's default, and not a blank goal that someone passed.
    return {key: value for key, value in fields.items() if key != "goal" or value != ""}


def consumed() -> dict[str, Any]:
    """The update that clears the input, so that the next turn does not repeat the goal."""
    return {"goal": "", "criteria": []}


def messages_of(state: Mapping[str, Any]) -> list[BaseMessage]:
    return state.get("messages") or []


def last_id(messages: Sequence[BaseMessage]) -> str | None:
    return messages[-1].id if messages else None


def start_of_new(messages: Sequence[BaseMessage], cursor: str | None) -> int:
    """The position after the cursor or, if a rewritten history lost it, after the last user's message."""
    backwards = range(len(messages) - 1, -1, -1)
    at_cursor = next((n for n in backwards if cursor and messages[n].id == cursor), None)
    if at_cursor is None:
        return next((n + 1 for n in backwards if isinstance(messages[n], HumanMessage)), 0)
    return at_cursor + 1
