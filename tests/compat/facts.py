"""Turns what a probe saw into a fact: JSON with one key, which says how `compare` holds later code to it."""

import dataclasses
import inspect
import json
import re
from collections.abc import Mapping
from pathlib import PurePath

import judgment_graph

# The manual says not to rely on the first two. `flow` is where a refinement graph keeps its place.
BOOKKEEPING = (".judgment.format", ".judgment.run", ".flow")
_PLANS_BOOKKEEPING = re.compile(r"\.plan\.(format|current|cancellation|stopped|steps\.\w+\.(format|run))$")
_TYPES = {
    "null": type(None),
    "bool": bool,
    "number": int | float,
    "text": str,
    "list": list | tuple,
    "mapping": Mapping,
    "path": PurePath,
}


def exactly(value):
    return {"exactly": json.loads(json.dumps(value))}


def at_least(names):
    return {"at_least": sorted(names)}


def bases(kind):
    """The public names by which an exception can be caught."""
    public = (base for base in kind.__mro__ if base.__module__ == "builtins" or base.__name__ in judgment_graph.__all__)
    return at_least(base.__name__ for base in public if base is not object)


def _walk(value, path):
    if path.endswith(BOOKKEEPING) or _PLANS_BOOKKEEPING.search(path):
        return
    kind = next((name for name, types in _TYPES.items() if isinstance(value, types)), "object")
    yield path, kind
    if kind == "mapping":
        for key, item in value.items():
            yield from _walk(item, f"{path}.{key}")
    elif kind == "list":
        for item in value:
            yield from _walk(item, f"{path}[]")


def shape(value):
    """The type at every path. A list's items share the path `[]`, so its length is free."""
    found = {}
    for path, kind in _walk(value, "$"):
        found.setdefault(path, set()).add(kind)
    return {"shape": {path: "|".join(sorted(kinds)) for path, kinds in sorted(found.items())}}


def attributes(value, names):
    """The shape of the named attributes. They are named, since an object has others that are not public."""
    return shape({name: getattr(value, name) for name in names.split() if hasattr(value, name)})


def _default(function, parameter):
    if parameter.default is parameter.empty:
        return None
    for field in dataclasses.fields(function) if dataclasses.is_dataclass(function) else ():
        if field.name == parameter.name and field.default_factory is not dataclasses.MISSING:
            return repr(field.default_factory())
    return repr(parameter.default)


def signature(function):
    """Each parameter's kind and default, in order. A required one has the default `None`, and others a `repr`."""
    parameters = inspect.signature(function.__init__ if inspect.isclass(function) else function).parameters.values()
    return {
        "signature": {
            "async": inspect.iscoroutinefunction(function),
            "parameters": [
                [p.name, p.kind.name.lower(), _default(function, p)] for p in parameters if p.name != "self"
            ],
        }
    }


def command(parsed):
    """A command's arguments in order, and its options by every spelling."""
    arguments, options = [], {}
    for parameter in parsed.params:
        about = {"required": parameter.required, "default": parameter.default}
        about["repeats"] = parameter.multiple or parameter.nargs == -1
        if parameter.param_type_name == "argument":
            arguments.append(about)
            continue
        variables = [parameter.envvar] if isinstance(parameter.envvar, str) else list(parameter.envvar or ())
        about |= {"takes_value": not parameter.is_flag, "variables": variables}
        for spellings, negates in ((parameter.opts, False), (parameter.secondary_opts, True)):
            options |= {name: about | {"negates": negates, "same_as": sorted(spellings)} for name in spellings}
    return {"command": json.loads(json.dumps({"arguments": arguments, "options": options}, default=str))}
