"""The state of `goal_loop`: the conversation and the agent's keys, stored as changes so that it grows linearly."""

import dataclasses
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Annotated, Any, get_type_hints

from langchain_core.messages import AnyMessage, BaseMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel, Field
from typing_extensions import TypedDict, is_typeddict

from judgment_graph.agents import prebuilt, values
from judgment_graph.agents.base import Agent
from judgment_graph.errors import refuse_newer
from judgment_graph.llm.messages import to_messages
from judgment_graph.nodes.state import CRITERIA, GOAL, JUDGMENT, KEPT, JudgmentValue, OneStep
from judgment_graph.nodes.work import FILES

KEPT_FORMAT = 1
TODOS = "todos"
# A snapshot stores the whole history, and without one a read replays every write since the last.
_WRITES_PER_SNAPSHOT = 500
_MESSAGES = Field(description="The conversation. With no new message, the goal is sent as the user's.")


def _as_messages(write: Any, history: Sequence[BaseMessage]) -> Any:
    """A write as messages. Writes are replayed at every read, so a tuple or a string gets the same id each time."""
    items = write if isinstance(write, list) else [] if write is None else [write]
    messages = to_messages(items)
    for number, (item, message) in enumerate(zip(items, messages, strict=True)):
        if message is not item and not (isinstance(item, dict) and item.get("id")):
            place = [history[-1].id if history else "", number, message.type, message.text]
            message.id = str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(place)))
    return messages


def _add_batches(history: Any, writes: Sequence[Any]) -> Any:
    items = [item for write in writes for item in (write if isinstance(write, list) else [write])]
    if all(isinstance(item, BaseMessage) and not isinstance(item, RemoveMessage) for item in items):
        return add_messages(history, items)
    for write in writes:
        history = add_messages(history, _as_messages(write, history))
    return history


class GoalInput(TypedDict, total=False):
    """A goal for the agent to work on until it is verified."""

    goal: Annotated[str, GOAL]
    criteria: Annotated[list[str], CRITERIA]
    messages: Annotated[list[AnyMessage], _MESSAGES]


class GoalState(TypedDict, total=False):
    """The conversation, and the judgment of its latest goal."""

    messages: Annotated[
        list[AnyMessage], _MESSAGES, DeltaChannel(_add_batches, snapshot_frequency=_WRITES_PER_SNAPSHOT)
    ]
    goal: Annotated[str, GOAL, OneStep]
    criteria: Annotated[list[str], CRITERIA, OneStep]
    judgment: Annotated[JudgmentValue, JUDGMENT]
    structured_response: Annotated[Any, Field(description="The agent's structured response, if it gives one.")]


def _apply_changes(kept: Any, writes: Sequence[Any]) -> Any:
    for write in writes:
        refuse_newer("This thread", write["format"], KEPT_FORMAT)
        kept = reduce(values.applied, write["changes"], kept)
    return kept


def checked_schema(schema: Any) -> type | None:
    """Raise `TypeError` unless this can be a `state_schema`."""
    if schema is None or (
        isinstance(schema, type)
        and (is_typeddict(schema) or dataclasses.is_dataclass(schema) or issubclass(schema, BaseModel))
    ):
        return schema
    raise TypeError(f"state_schema is a TypedDict, a pydantic model or a dataclass, got {schema!r}.")


def keys_of(schema: type | None) -> dict[str, Any]:
    """A schema's keys and their annotations, apart from those that LangGraph or the loop manages."""
    if schema is None:
        return {}
    hints = get_type_hints(schema, include_extras=True)
    ours = {*GoalState.__annotations__, "jump_to", KEPT}
    return {key: hints[key] for key in StateGraph(schema).channels if key not in ours}


def extended(base: type, keys: Mapping[str, Any]) -> Any:
    """A `TypedDict` like `base`, with these keys too."""
    if not keys:
        return base
    schema = TypedDict(base.__name__, {**get_type_hints(base, include_extras=True), **keys}, total=False)  # type: ignore[misc]
    schema.__doc__ = base.__doc__
    return schema


def schemas(agent: Agent, state_schema: type | None) -> dict[str, Any]:
    """The loop's three schemas, as arguments for `StateGraph`.

    Beside the keys of `state_schema` they have a prebuilt agent's files and todo list. Its other keys are `KEPT`,
    which is in neither the input nor the output.
    """
    taken = given = keys_of(state_schema)
    graph, hidden = agent.runnable, {}
    if isinstance(graph, CompiledStateGraph):
        builder = graph.builder
        if prebuilt.is_prebuilt(graph):
            theirs = keys_of(builder.output_schema)
            given = {key: theirs[key] for key in (FILES, TODOS) if key in theirs} | given
            taken = {key: given[key] for key in given if key in taken or key in builder.schemas[builder.input_schema]}
        if set(agent.own_keys) - given.keys():
            # Naming the agent's schema lets its types be read back under LANGGRAPH_STRICT_MSGPACK.
            channel: Any = DeltaChannel(_apply_changes, snapshot_frequency=_WRITES_PER_SNAPSHOT)
            hidden = {KEPT: Annotated[dict[str, builder.state_schema], channel]}  # type: ignore[name-defined]
    output = extended(GoalState, given)
    return {
        "state_schema": extended(output, hidden),
        "input_schema": extended(GoalInput, taken),
        "output_schema": output,
    }


def defaults_of(schema: Any) -> dict[str, Callable[[], Any]]:
    """What makes the default of each of a schema's keys that has one."""
    if schema is None or is_typeddict(schema):
        return {}
    if issubclass(schema, BaseModel):
        fields = [(key, field) for key, field in schema.model_fields.items() if not field.is_required()]
        makers: dict[str, Any] = {
            key: partial(field.get_default, call_default_factory=True, validated_data={}) for key, field in fields
        }
    else:
        makers = {
            field.name: field.default_factory
            if field.default is dataclasses.MISSING
            else partial(values.copied, field.default)
            for field in dataclasses.fields(schema)
        }
    return {key: makers[key] for key in keys_of(schema) if callable(makers.get(key))}
