"""Helpers for the tests of `judgment run`."""

import json
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from judgment_graph import Workspace
from judgment_graph.cli import app

JUDGMENT = [sys.executable, "-m", "judgment_graph.cli"]
# It logs each prompt, and does the work once it has been told the word "please".
AGENT = [
    "sh",
    "-c",
    'cat >> ../prompts; echo === >> ../prompts; grep -q please ../prompts && touch done; echo "All done!"',
]
DONE = ["--check", "test -f done || { echo no such file; exit 1; }"]


def judgment(*words, code=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in words else result.output


def prompts():
    return Path("../prompts").read_text().split("===\n")[:-1]


def answer(action, message=None, location=".judgment", **fields):
    inbox = Workspace(location).inbox
    inbox.answer(inbox.pending()[0].id, action, message, **fields)


def git(*words):
    return subprocess.check_output(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words], text=True)
