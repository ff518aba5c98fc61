"""The public surface as text, which docs/reference.md must hold: `python -m tests.public_api` prints it."""

import inspect
from importlib import import_module

from judgment_graph import Workspace
from judgment_graph.inbox.inbox import Inbox
from judgment_graph.journal.goals import Goals
from judgment_graph.judging.labels import Labels
from judgment_graph.ledger.ledger import Ledger
from judgment_graph.ledger.lessons import Lessons
from judgment_graph.refining.refinements import Refinements

MODULES = [
    "judgment_graph",
    *(f"judgment_graph.{name}" for name in ("agents", "nodes", "middleware", "tools", "testing")),
]
PARTS = {
    "workspace": Workspace,
    "goals": Goals,
    "inbox": Inbox,
    "ledger": Ledger,
    "lessons": Lessons,
    "refinements": Refinements,
    "labels": Labels,
}
OWN_METHODS = {"Check": ("command", "tests", "unchanged"), "Panel": ("fit", "load", "save"), "Workspace": ("init",)}


def signature(name, function):
    def bare(parameter):
        shown = parameter.default is parameter.empty or isinstance(parameter.default, str | int | float | tuple | None)
        return parameter.replace(annotation=parameter.empty, default=parameter.default if shown else ...)

    parameters = [bare(p) for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature(parameters)}".replace("=Ellipsis", "=...")


def lines_of(name, value):
    if inspect.isclass(value) and issubclass(value, BaseException):
        return [f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"]
    if name in ("JudgmentState", "Judgment"):
        return [f"{name}: {', '.join(value.__annotations__)}"]
    methods = [signature(f"{name}.{method}", getattr(value, method)) for method in OWN_METHODS.get(name, ())]
    return [signature(name, value.__init__ if inspect.isclass(value) else value), *methods]


def blocks():
    for module in map(import_module, MODULES):
        yield [
            f"# {module.__name__}",
            *(line for name in module.__all__ for line in lines_of(name, getattr(module, name))),
        ]
    for part, kind in PARTS.items():
        methods = {name: f for name, f in vars(kind).items() if name[0] != "_" and inspect.isfunction(f)}
        yield [f"# workspace{f'.{part}' * (kind is not Workspace)}", *map(signature, methods, methods.values())]


def listing():
    return "\n\n".join(map("\n".join, blocks()))


if __name__ == "__main__":
    print(listing())
