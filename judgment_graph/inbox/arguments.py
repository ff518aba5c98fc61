"""A tool call's arguments, as a person reads and edits them."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

from judgment_graph._util.redaction import restored
from judgment_graph._util.validation import json_value

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
    "null": (type(None),),
}


def as_typed(value: object) -> str:
    """One argument as it stands in a text box."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def call_as_text(call: Mapping[str, Any]) -> str:
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in call["args"].items())
    return f"{call['name']}({', '.join(pairs)})"


def _types_of(schema: object) -> list[str]:
    """The JSON types that a parameter takes. Empty if its schema does not plainly say."""
    options = schema.get("anyOf", [schema]) if isinstance(schema, Mapping) else []
    names = [option.get("type") if isinstance(option, Mapping) else None for option in options]
    return [str(name) for name in names] if all(isinstance(name, str) and name in _TYPES for name in names) else []


def _argument(name: str, value: Any, call: Mapping[str, Any]) -> Any:
    """Read one edited argument. Text boxes send every value as text, which is JSON unless the tool takes text."""
    types, before = _types_of(call.get("schema", {}).get("properties", {}).get(name)), call["args"].get(name)
    if value == before and name in call["args"]:
        return value
    if isinstance(value, str) and name in call["args"] and value == as_typed(before):
        return before
    takes_text = "string" in types if types else isinstance(before, str | None)
    if isinstance(value, str) and not takes_text:
        try:
            value = json_value(name, value)
        except ValueError:
            raise ValueError(f"{name} must be {' or '.join(types) or 'JSON'}, got {reprlib.repr(value)}.") from None
    if types and not any(type(value) in _TYPES[each] for each in types):
        raise ValueError(f"{name} must be {' or '.join(types)}, got {reprlib.repr(value)}.")
    return value


def read_arguments(value: object, call: Mapping[str, Any]) -> dict[str, Any]:
    """All the arguments of an edited call. `ValueError` names one that the tool would not take.

    The tool's own validation has the last word. This catches a slip while the person is still there to mend it.
    """
    args = json_value("args", value)
    if not isinstance(args, dict):
        raise ValueError(f"args must be a mapping from each argument's name to its value, got {reprlib.repr(value)}.")
    if not call:
        return args
    schema = call.get("schema", {})
    known = list(dict.fromkeys([*schema.get("properties", args), *call["args"]]))
    if not schema.get("additionalProperties") and (unknown := [name for name in args if name not in known]):
        raise ValueError(f"{call['name']} has no argument {unknown[0]!r}. It has {', '.join(known) or 'none'}.")
    if missing := [name for name in schema.get("required", []) if name not in args]:
        raise ValueError(f"args replaces all the arguments, and {call['name']} needs {', '.join(missing)}.")
    return {name: _argument(name, item, call) for name, item in args.items()}


def with_secrets(edited: Any, shown: Any, real: Any, redactor: Callable[[str], str]) -> Any:
    """Arguments that were edited in their redacted copy `shown`, with the secrets of `real` put back."""
    if edited == shown:
        return real
    if all(isinstance(each, dict) for each in (edited, shown, real)):
        return {
            k: with_secrets(v, shown[k], real[k], redactor) if k in shown and k in real else v
            for k, v in edited.items()
        }
    if all(isinstance(each, list) for each in (edited, shown, real)):
        if len(edited) == len(shown):
            return [with_secrets(item, shown[at], real[at], redactor) for at, item in enumerate(edited)]
        return [real[shown.index(item)] if shown.count(item) == 1 else item for item in edited]
    return restored(edited, [real], redactor) if isinstance(edited, str) and isinstance(real, str) else edited
