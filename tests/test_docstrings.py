"""The API reference is made from docstrings, so each public one must be whole."""

import inspect
import re
from importlib import import_module

import pytest

from tests.public_api import MODULES, OWN_METHODS, PARTS


def public():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield name, (value := getattr(module, name))
            yield from ((f"{name}.{method}", getattr(value, method)) for method in OWN_METHODS.get(name, ()))
    for part, kind in PARTS.items():
        yield from ((f"{part}.{n}", f) for n, f in vars(kind).items() if n[0] != "_" and inspect.isfunction(f))


PUBLIC = dict(public())


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_says_what_it_takes_and_returns(name):
    value = PUBLIC[name]
    text = value.__doc__
    assert text
    if inspect.isclass(value) and issubclass(value, BaseException | dict):
        return
    if twin := re.match(r"The async form of `(\w+)`", text):
        assert inspect.signature(value) == inspect.signature(PUBLIC[twin[1]])
        return
    signature = inspect.signature(value.__init__ if inspect.isclass(value) else value)
    unexplained = [p for p in signature.parameters if p != "self" and not re.search(rf"(?m)^ +\**{p}:", text)]
    assert unexplained == []
    assert "Returns:" in text or signature.return_annotation in (None, "None", signature.empty)
