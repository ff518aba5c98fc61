"""Writes an archive of threads that are cut off at every step, as a kill under `durability="sync"` leaves them.

`python -m tests.stored.cutting NAME` runs each story once, and copies its folder whenever a node is about to start.
`cut-off-1` was written by 0.1.0. Never write an old one anew: every later version must finish it as it is.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing, contextmanager
from contextvars import ContextVar
from pathlib import Path

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START
from langgraph.types import Command
from typer.testing import CliRunner

from judgment_graph import resume_answered
from judgment_graph.cli import app
from judgment_graph.runner.job import Jobs
from tests.stored.cuts import ARCHIVE, PROJECT, Cut
from tests.stored.packing import write_archive
from tests.stored.stories import CALLS, CONFIG, JOB, JOB_ANSWERS, NOW, STORIES, open_workspace

_RUN_TIME = {"locks", "cache"}
_WATCHING = ContextVar("cutter", default=None)


def _committed(database):
    """With what is still in its write-ahead log, and with no leftovers in free pages."""
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(database)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy := Path(folder, "copy"))])
        return copy.read_bytes()


def _files(folder, name):
    yield name, None
    for path in sorted(folder.iterdir()):
        if path.is_dir() and path.name not in _RUN_TIME:
            yield from _files(path, f"{name}/{path.name}")
        elif path.is_file() and not path.name.endswith(("-wal", "-shm")):
            yield f"{name}/{path.name}", _committed(path) if path.suffix == ".sqlite" else path.read_bytes()


class Cutter(BaseCallbackHandler):
    """Sees every graph that runs, that of `judgment run` too."""

    raise_error = True

    def __init__(self, story):
        self.story, self.cuts, self.files, self.answers = story, [], {}, 0
        self._nodes, self._asking, self._resuming = {}, "", False

    def cut(self, moment, node):
        # Within an agent, only `agent_durability="sync"` stores anything. Outside it, that story is `loop` again.
        if ("/" in node) != (self.story == "inside-agent"):
            return
        time.sleep(0.2)  # LangGraph stores an answer in the background.
        self.cuts.append(cut := Cut(self.story, len(self.cuts), moment, node, self.answers))
        self.files |= _files(Path(), f"{cut}/project")
        if self.story == "job":
            for name, content in _files(Jobs(open_workspace()).folder, f"{cut}/jobs"):
                self.files[name] = content and content.replace(os.getcwdb(), PROJECT)

    def on_chain_start(self, serialized, inputs, *, run_id, tags=None, metadata=None, **kwargs):
        if any(tag.startswith("graph:step:") for tag in tags or ()):
            path = metadata["langgraph_checkpoint_ns"].split("|")
            self._nodes[run_id] = node = "/".join(part.partition(":")[0] for part in path)
            self.cut("resumed" if self._resuming else "before", node)
            self._resuming = False

    def on_chain_error(self, error, *, run_id, **kwargs):
        if isinstance(error, GraphInterrupt) and run_id in self._nodes:
            self._asking = self._nodes[run_id]
            if self.story != "bare-loop":
                self.cut("filed", self._asking)

    def on_chain_end(self, outputs, *, parent_run_id=None, **kwargs):
        if parent_run_id is None and self.answers == 2 and self.story != "bare-loop":
            self.cut("ended", "")

    def answer(self, answer, workspace):
        self.cut("paused", self._asking)
        self.answers, self._resuming = self.answers + 1, True
        if workspace:
            [request] = workspace.inbox.pending()
            workspace.inbox.answer(request.id, **answer, by="ops")
            self.cut("answered", self._asking)


class _Saver(SqliteSaver):
    """No callback tells of the step that takes the input."""

    def put(self, config, checkpoint, metadata, new_versions):
        stored = super().put(config, checkpoint, metadata, new_versions)
        if metadata["source"] == "input" and not config["configurable"]["checkpoint_ns"]:
            _WATCHING.get().cut("before", START)
        return stored


@contextmanager
def _cutting(story):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as state, chdir(folder):
        os.environ["XDG_STATE_HOME"] = state
        _WATCHING.set(cutter := Cutter(story))
        yield cutter


def cut_story(name, story):
    with _cutting(name) as cutter, _Saver.from_conn_string("threads.sqlite") as saver:
        story.set_up()
        graph = story.build(workspace := open_workspace(), saver)
        graph.invoke(story.input, CONFIG, durability="sync")
        for answer in story.answers:
            cutter.answer(answer, workspace if story.has_workspace else None)
            if story.has_workspace:
                resume_answered(graph, workspace)
            else:
                graph.invoke(Command(resume=answer), CONFIG, durability="sync")
    return cutter


def cut_job():
    with _cutting("job") as cutter:
        for name, text in {"rules.md": "Break nothing.", "place.txt": "away", ".gitignore": CALLS}.items():
            Path(name).write_text(f"{text}\n")
        git = ["git", "-c", "user.name=ops", "-c", "user.email=ops@example.com"]
        for command in (["init", "-q", "-b", "main", "--template="], ["add", "."], ["commit", "-q", "-m", "Start"]):
            subprocess.run([*git, *command], check=True)
        result = CliRunner().invoke(app, JOB, catch_exceptions=False)
        for answer in JOB_ANSWERS:
            cutter.answer(answer, open_workspace())
            result = CliRunner().invoke(app, ["resume"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    return cutter


def _shape(story):
    drawn = story.build(open_workspace(), None).get_graph()
    return {"nodes": list(drawn.nodes), "edges": [[edge.source, edge.target] for edge in drawn.edges]}


def write(path, cutters):
    index = {
        "cuts": [cut for cutter in cutters for cut in cutter.cuts],
        "graphs": {name: _shape(story) for name, story in STORIES.items()},
    }
    files = {"index.json": json.dumps(index).encode()} | {k: v for c in cutters for k, v in c.files.items()}
    for local in (tempfile.gettempdir(), sys.prefix, Path.home(), ARCHIVE.parents[2]):
        holders = [name for name, content in files.items() if content and os.fsencode(f"{local}/") in content]
        assert not holders, f"{holders[0]} holds the path {local}."
    write_archive(path, files)


if __name__ == "__main__":
    time.time, time.time_ns = NOW.timestamp, lambda: int(NOW.timestamp() * 1e9)  # In no machine's future.
    os.environ["PATH"] = os.defpath
    register_configure_hook(_WATCHING, inheritable=True)
    cutters = [*(cut_story(name, story) for name, story in STORIES.items()), cut_job()]
    write(ARCHIVE.with_name(f"{sys.argv[1]}.tar.xz"), cutters)
