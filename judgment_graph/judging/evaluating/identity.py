"""What tells one judge from another, as a hash that is the same in every process until the judge is changed.

An edit that goes unnoticed would give the new judge the old one's verdicts, so all that a judge can reach counts. The
exception is what its own code changes, such as a counter or a log of calls.
"""

from __future__ import annotations

import dis
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType

from pydantic import BaseModel

_DEPTH = 20
_OURS = ("judgment_graph.", "langchain")
"""Objects from these hold settings. Of another library's, such as a client, only the plain public fields count."""
_NO_SETTING = re.compile(r"^(id|calls)$|client|_key$|_token$")
"""A message's id is new each time, a client changes with use, and a new key makes no other judge."""
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_LOGGING = {"append", "add", "extend", "update", "pop", "setdefault"}


def _is_library(module: str | None) -> bool:
    found = sys.modules.get(module or "")
    path = getattr(found, "__file__", None)
    return (module or "").startswith(_OURS) or (
        path.startswith(_LIBRARIES) if path else module in sys.builtin_module_names
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _instructions(inner) if isinstance(inner, CodeType) else ()


def _unchanged(values: Mapping[str, object], functions: Iterable[FunctionType]) -> list[object]:
    """The `(name, value)` pairs, less the counters and the logs that the functions themselves write to."""
    counted, logged = set[object](), set[object]()
    for steps in (list(_instructions(function.__code__)) for function in functions):
        counted |= {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL", "STORE_ATTR")}
        for at, step in enumerate(steps):
            if step.opname == "STORE_SUBSCR":  # What it stores in was loaded earlier on that line.
                line = step.positions and step.positions.lineno
                logged |= {
                    s.argval
                    for s in steps[:at]
                    if s.positions and s.positions.lineno == line and isinstance(s.argval, str)
                }
            elif (
                step.opname in ("LOAD_ATTR", "LOAD_METHOD")
                and step.argval in _LOGGING
                and isinstance(steps[at - 1].argval, str)
            ):
                logged.add(steps[at - 1].argval)
    return [
        (name, value)
        for name, value in sorted(values.items())
        if not (name in counted and isinstance(value, int))
        and not (name in logged and isinstance(value, list | dict | set))
    ]


def _of_function(function: FunctionType) -> list[object]:
    read: dict[str, object] = {}
    if not _is_library(function.__module__):
        names = {step.argval for step in _instructions(function.__code__) if step.opname == "LOAD_GLOBAL"}
        read = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            read[name] = cell.cell_contents
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *_unchanged(read, [function])]


def _of_object(value: object) -> list[object]:
    kind, fields = type(value), dict(getattr(value, "__dict__", {}))
    if isinstance(value, BaseModel):  # It caches other things beside its fields.
        fields = {name: item for name, item in fields.items() if name in type(value).model_fields}
    if _is_library(kind.__module__):
        fields = {name: item for name, item in fields.items() if not _NO_SETTING.search(name)}
        if not kind.__module__.startswith(_OURS):
            fields = {name: item for name, item in fields.items() if name[0] != "_" and isinstance(item, str | float)}
        return [kind.__qualname__, *sorted(fields.items())]
    members = [pair for base in kind.__mro__ if not _is_library(base.__module__) for pair in sorted(vars(base).items())]
    methods = [item for name, item in members if isinstance(item, FunctionType) and name != "__init__"]
    constants = {name: item for name, item in members if name[:2] != "__" and not callable(item)}
    return [kind.__qualname__, *methods, *_unchanged(constants | fields, methods)]


def _parts(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
    if isinstance(value, FunctionType):
        return _of_function(value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    return [value.pattern, value.flags] if isinstance(value, re.Pattern) else _of_object(value)


def _described(value: object, depth: int, seen: dict[int, object]) -> object:
    if isinstance(value, str | bytes | int | float | Fraction | PurePath | None):
        return value
    if isinstance(value, type | ModuleType) or not depth or id(value) in seen:
        return getattr(value, "__name__", None)
    if not isinstance(value, tuple):
        seen[id(value)] = value
        depth -= 1
    return [type(value).__name__, *(_described(part, depth, seen) for part in _parts(value))]


def identity(name: str, judge: object) -> str:
    """Hash a judge's name with its code, its settings and all that those reach."""
    return hashlib.sha256(ascii([name, _described(judge, _DEPTH, {})]).encode()).hexdigest()[:24]
