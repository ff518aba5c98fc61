"""Every command's arguments, flags, short forms, defaults and environment variables."""

from typer.main import get_command

from judgment_graph.cli import app
from tests.compat.facts import command


def _below(name, parsed):
    yield name, command(parsed)
    for word, child in getattr(parsed, "commands", {}).items():
        yield from _below(f"{name} {word}", child)


def facts(model):
    return _below("judgment", get_command(app))
