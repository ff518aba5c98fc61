"""Says how today's facts would break a user of a release. Additions break nobody."""

import ast
import json

_POSITIONAL = ("positional_only", "positional_or_keyword")
_NAMED = ("positional_or_keyword", "keyword_only")
_VARIADIC = ("var_positional", "var_keyword")


def _exactly(then, now):
    if json.dumps(then, sort_keys=True) != json.dumps(now, sort_keys=True):  # To Python, True equals 1.
        yield f"was {then!r}, and is {now!r}"


def _at_least(then, now):
    return (f"{name} is gone" for name in then if name not in now)


def _shape(then, now):
    for path, kind in then.items():
        if path not in now:
            yield f"{path} is gone"
        elif now[path] != kind:
            yield f"{path} was {kind}, and is {now[path]}"


def _same_default(then, now):
    """Defaults are kept as their reprs. One that is a dict may gain keys, as any released dict may."""
    if then == now or not (then.startswith("{'") and now.startswith("{'")):
        return then == now
    old, new = ast.literal_eval(then), ast.literal_eval(now)
    return all(key in new and repr(new[key]) == repr(value) for key, value in old.items())


def _signature(then, now):
    if then["async"] != now["async"]:
        yield "is now async" if now["async"] else "is no longer async"
    old, new = then["parameters"], now["parameters"]
    today = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if kind in _VARIADIC:
            if all(other != kind for _, other, _ in new):
                yield f"{name} is gone"
        elif name not in today:
            yield f"{name} is gone"
        else:
            new_place, new_kind, new_default = today[name]
            if kind in _POSITIONAL and (new_kind not in _POSITIONAL or new_place != place):
                yield f"{name} is no longer argument {place + 1}"
            if kind in _NAMED and new_kind not in _NAMED:
                yield f"{name} can no longer be passed by name"
            if default is not None and new_default is None:
                yield f"{name} is now required"
            elif default is not None and not _same_default(default, new_default):
                yield f"{name} had the default {default}, and has {new_default}"
    known, had_rest = {name for name, _, _ in old}, any(kind == "var_positional" for _, kind, _ in old)
    for name, kind, default in new:
        if name not in known and kind not in _VARIADIC:
            if default is None:
                yield f"{name} is new and required"
            elif had_rest and kind in _POSITIONAL:
                yield f"{name} is new and takes a positional argument"


def _parameter(name, then, now):
    if now is None:
        yield f"{name} is gone"
        return
    if now["required"] and not then["required"]:
        yield f"{name} is now required"
    if then["repeats"] and not now["repeats"]:
        yield f"{name} no longer repeats"
    for key in ("takes_value", "negates") if then["required"] else ("takes_value", "negates", "default"):
        yield from (f"{name}: {key} {change}" for change in _exactly(then.get(key), now.get(key)))
    for key in ("variables", "same_as"):
        yield from (f"{name}: {change}" for change in _at_least(then.get(key, ()), now.get(key, ())))


def _command(then, now):
    def by_name(command):
        return {f"argument {n}": about for n, about in enumerate(command["arguments"], 1)} | command["options"]

    old, new = by_name(then), by_name(now)
    for name, about in old.items():
        yield from _parameter(name, about, new.get(name))
    for name, about in new.items():
        if about["required"] and not old.keys() & set(about.get("same_as", [name])):
            yield f"{name} is new and required"


_RULES = {"exactly": _exactly, "at_least": _at_least, "shape": _shape, "signature": _signature, "command": _command}


def breaks(frozen, current):
    """One sentence for each break. Both arguments map names to facts."""
    found = []
    for name, fact in frozen.items():
        [(kind, then)] = fact.items()
        if kind in current.get(name, {}):
            found += [f"{name}: {change}" for change in _RULES[kind](then, current[name][kind])]
        else:
            found.append(f"{name} is gone")
    return found
