"""What tells one judge from another, as a hash that is the same in every process until the judge is changed."""

from __future__ import annotations

import dis
import hashlib
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

from pydantic import BaseModel

_DEPTH = 10
_OURS = ("judgment_graph.", "langchain")
"""Objects from these hold settings, and no counters."""
_NO_SETTING = re.compile(r"^id$|client|_key$|_token$")
"""A message's id is new each time, a client changes with use, and a new key makes no other judge."""


def _frozen(value: object) -> object:
    return tuple((key, _frozen(item)) for key, item in value.items()) if isinstance(value, Mapping) else value


def _of_function(function: FunctionType) -> list[object]:
    """Its code and the names that it reads. One that it assigns is a counter, and differs from run to run."""
    assigned = {
        step.argval for step in dis.get_instructions(function) if step.opname in ("STORE_DEREF", "STORE_GLOBAL")
    }
    read: dict[str, object] = {}
    with suppress(ValueError):  # It closes over a name that has no value yet.
        names = inspect.getclosurevars(function)
        read = {**({} if function.__module__.startswith(_OURS) else names.globals), **names.nonlocals}
    unchanged = [(name, value) for name, value in sorted(read.items()) if name not in assigned]
    return [function.__code__, function.__defaults__, *unchanged]


def _parts(value: object) -> list[object]:
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, *sorted(value.keywords.items())]
    kind, fields = type(value), sorted(getattr(value, "__dict__", {}).items())
    if isinstance(value, BaseModel):  # It caches other things beside its fields.
        fields = [pair for pair in fields if pair[0] in type(value).model_fields]
    if kind.__module__.startswith(_OURS):
        return [kind.__qualname__, *((name, _frozen(item)) for name, item in fields if not _NO_SETTING.search(name))]
    methods = [vars(kind).get(name) for name in ("__call__", "invoke")]
    return [kind.__qualname__, *filter(None, methods), *(pair for pair in fields if isinstance(pair[1], str | float))]


def _described(value: object, depth: int, seen: set[int]) -> object:
    """Lists and a function's dicts are left out, since that is where calls are logged."""
    if isinstance(value, str | int | float | Fraction | None):
        return value
    if isinstance(value, tuple):
        return [_described(item, depth, seen) for item in value]
    if isinstance(value, type | ModuleType) or not depth or id(value) in seen:
        return getattr(value, "__name__", None)
    return [_described(part, depth - 1, seen | {id(value)}) for part in _parts(value)]


def identity(name: str, judge: object) -> str:
    return hashlib.sha256(ascii([name, _described(judge, _DEPTH, set())]).encode()).hexdigest()[:24]
