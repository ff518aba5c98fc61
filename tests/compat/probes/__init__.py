"""Each probe uses one part of the library as a user would, and yields named facts about what it saw."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from tests.compat.sandbox import sandbox

PROBES = [module.name for module in iter_modules(__path__)]


@cache
def observe(probe):
    found = {}
    with sandbox() as model:
        for name, fact in import_module(f"{__name__}.{probe}").facts(model):
            assert name not in found, f"{probe} has two facts named {name!r}"
            found[name] = fact
    return found
