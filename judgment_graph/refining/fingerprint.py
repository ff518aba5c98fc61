"""What a case holds, as JSON that is the same in every process, so that its hash changes only when it does."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, MethodType

_DEPTH = 5
_PLAIN = (str, int, float, bool, type(None))


def _parts(value: object) -> object:
    if isinstance(value, FunctionType):  # Of what it closes over, only what cannot be a counter or a client.
        cells = (cell.cell_contents for cell in value.__closure__ or () if cell != CellType())
        return [value.__code__, value.__defaults__, [c for c in cells if isinstance(c, (*_PLAIN, tuple, FunctionType))]]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_consts, value.co_names]
    if isinstance(value, MethodType):
        return value.__func__
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, type) or not hasattr(value, "__dict__") or isinstance(value, PurePath):
        return type(value).__name__ if " at 0x" in repr(value) else repr(value)
    is_message = hasattr(value, "additional_kwargs")  # Its id is made up anew each time.
    return [type(value).__name__, {key: item for key, item in vars(value).items() if not (is_message and key == "id")}]


def fingerprint(value: object, depth: int = _DEPTH) -> object:
    """Plain data is read whole. Other objects are followed only `depth` deep."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Mapping):
        return {str(key): fingerprint(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fingerprint(item, depth) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(json.dumps(fingerprint(item, depth), sort_keys=True) for item in value)
    return fingerprint(_parts(value), depth - 1) if depth else type(value).__name__
