"""Handing values of state to an agent, and telling what it changed, so that only the change need be stored."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langgraph.channels import BinaryOperatorAggregate
from langgraph.channels.delta import DeltaChannel
from langgraph.types import Overwrite
from pydantic import BaseModel

Change = list[Any]
"""`["set", path, value]`, `["extend", path, items]` or `["delete", path]`, where a path is a list of keys."""


def fields_of(state: object) -> Mapping[str, Any] | None:
    """The fields of a mapping, a pydantic model or a dataclass. Anything else is no state."""
    if dataclasses.is_dataclass(state):
        return {field.name: getattr(state, field.name, None) for field in dataclasses.fields(state)}
    return dict(state) if isinstance(state, BaseModel) else state if isinstance(state, Mapping) else None


def copied(value: Any) -> Any:
    """A copy of the plain lists and dicts in a value, which an agent may then change in place."""
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if type(value) is list else value


def same(left: object, right: object) -> bool:
    """Whether two values are known to be equal. Arrays and data frames do not say."""
    with suppress(ValueError, TypeError):
        return left is right or (type(left) is type(right) and (left == right) is True)
    return False


def hides_changes(value: object) -> bool:
    """Whether it can be changed in place, and `copied` does not copy it."""
    return not isinstance(value, Hashable) and type(value) not in (list, dict)


def extends(old: object, new: object) -> bool:
    """Whether `new` is the list `old`, and perhaps more."""
    return isinstance(old, list) and isinstance(new, list) and same(old, new[: len(old)])


def replacing(channel: object, value: Any) -> Any:
    """The write that gives an unwritten channel this value, whatever its reducer would make of it."""
    reduces = isinstance(channel, BinaryOperatorAggregate) and channel.is_available()
    return Overwrite(value) if reduces or isinstance(channel, DeltaChannel) else value


def write_for(channel: object, old: Any, new: Any) -> Any:
    """The write that takes a channel from `old` to `new`: only what was added, if its reducer then gives `new`."""
    if not isinstance(channel, BinaryOperatorAggregate | DeltaChannel) or old is None:
        return replacing(channel, new)
    if isinstance(old, dict) and isinstance(new, dict):
        added: Any = {key: new.get(key) for key in (*old, *new) if not same(old.get(key), new.get(key))}
    else:
        added = new[len(old) :] if extends(old, new) else new
    with suppress(Exception):  # The user's reducer need not take a part of the value.
        trial = channel.from_checkpoint(copied(old))
        trial.update([copied(added)])
        if same(trial.get(), new):
            return added
    return Overwrite(new)


def changes(old: Any, new: Any, path: Sequence[str] = ()) -> Iterator[Change]:
    """What turns one value into another."""
    if type(old) is type(new) is dict and all(isinstance(key, str) for key in (*old, *new)):
        yield from (["delete", [*path, key]] for key in old if key not in new)
        for key, value in new.items():
            yield from changes(old[key], value, [*path, key]) if key in old else [["set", [*path, key], value]]
    elif not same(old, new):
        yield ["extend", list(path), new[len(old) :]] if extends(old, new) else ["set", list(path), new]


def applied(value: Any, change: Change) -> Any:
    """The value after one change. The one given is left as it was."""
    action, path, *rest = change
    if not path:
        return rest[0] if action == "set" else [*value, *rest[0]]
    if action == "delete" and len(path) == 1:
        return {key: item for key, item in value.items() if key != path[0]}
    return {**value, path[0]: applied(value.get(path[0]), [action, path[1:], *rest])}
