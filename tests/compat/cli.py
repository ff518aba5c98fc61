"""Runs `judgment` for a probe, and keeps each exit code and the shape of each `--json` output."""

import json
import shlex

from typer.testing import CliRunner

from judgment_graph.cli import app
from tests.compat.facts import exactly, shape


class Terminal:
    def __init__(self):
        self.facts = []

    def plain(self, line, name):
        """For a command with no `--json`, or a form that cannot have it. Returns what it printed."""
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        self.facts.append((f"{name}: exit code", exactly(result.exit_code)))
        return result.stdout

    def __call__(self, line, name=None):
        """Returns the JSON that it printed, if any. With no `name` it only sets the scene."""
        words = shlex.split(line)
        words.insert(words.index("--") if "--" in words else len(words), "--json")
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        printed = json.loads(result.stdout) if result.stdout.lstrip().startswith(("{", "[")) else None
        if name:
            self.facts.append((f"{name}: exit code", exactly(result.exit_code)))
        if name and printed is not None:
            self.facts.append((f"{name}: --json", shape(printed)))
        return printed
