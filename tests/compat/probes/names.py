"""Public names, their arguments and defaults, and the package's extras."""

import inspect
import tomllib
from importlib import import_module

import judgment_graph as jg
from judgment_graph.testing import ScriptedJudge, ScriptedModel
from tests.compat.facts import at_least, bases, signature
from tests.compat.sandbox import CHECKOUT

_BELOW = ("nodes", "middleware", "tools", "testing", "agents")
_BOOKKEEPING = {"Judgment": {"format", "run"}}
MODULES = ["judgment_graph", *(f"judgment_graph.{name}" for name in _BELOW)]


def _name(name, value):
    if inspect.isclass(value) and issubclass(value, BaseException):
        return f"{name} bases", bases(value)
    if inspect.isclass(value) and issubclass(value, dict):
        return f"{name} keys", at_least(value.__annotations__.keys() - _BOOKKEEPING.get(value.__name__, set()))
    return name, signature(value)


def _methods():
    """The owners, each with the methods that the manual describes."""
    yield "Check", jg.Check, ["command", "unchanged", "tests"]
    yield "Workspace", jg.Workspace, ["init"]
    yield "Verdict", jg.Verdict("met"), ["to_json"]
    yield "Panel", jg.Panel([ScriptedJudge([True])]), ["fit", "load", "save", "invoke", "ainvoke", "batch", "abatch"]
    yield "LLMJudge", jg.LLMJudge(ScriptedModel(["{}"])), ["invoke", "ainvoke", "batch"]
    yield "ScriptedJudge", ScriptedJudge([True]), ["invoke", "ainvoke", "batch"]
    yield "LocalJudgmentClient", jg.LocalJudgmentClient, ["get_judgment"]
    yield "JudgmentClient", jg.JudgmentClient, ["get_judgment", "close", "__aenter__", "__aexit__"]
    workspace = jg.Workspace.init()
    part_names = ("inbox", "ledger", "refinements", "labels", "goals", "lessons")
    parts = {f"workspace.{name}": getattr(workspace, name) for name in part_names}
    for owner, part in {"workspace": workspace, **parts}.items():
        yield owner, part, [name for name in dir(part) if name[0] != "_" and inspect.ismethod(getattr(part, name))]


def facts(model):
    for module in map(import_module, MODULES):
        yield f"{module.__name__}.__all__", at_least(module.__all__)
        for name in module.__all__:
            yield _name(f"{module.__name__}.{name}", getattr(module, name))
    for owner, value, names in _methods():
        for name in names:
            if hasattr(value, name):
                yield f"{owner}.{name}", signature(getattr(value, name))
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]
    yield "extras", at_least(project["optional-dependencies"].keys() - {"bench", "dev"})
    yield "scripts", at_least(project["scripts"])
