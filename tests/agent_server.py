"""One real `langgraph dev` on loopback serves a copy of the example, and the graphs in `served_graphs.py`."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from langgraph.pregel.remote import RemoteGraph
from langgraph_sdk import get_sync_client

from judgment_graph import (
    Workspace,
)
from tests import postgres
from tests.worker import wait_until

ROOT = Path(__file__).parents[1]
OFFLINE = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true", "LANGSMITH_TRACING": "false"}
KINDS = ("loop", "agent", "learning", "refining")


@contextmanager
def process(command, **options):
    with subprocess.Popen(command, **options) as running:
        try:
            yield running
        finally:
            running.kill()


class Served:
    def __init__(self, folder, database):
        self.folder, self.database, self.port = folder, database, postgres.free_port()
        self.url, self.log = f"http://127.0.0.1:{self.port}", folder / "server.log"
        self.client, self.workspace = get_sync_client(url=self.url, api_key=None), Workspace(folder / "workspace")

    def is_up(self, running):
        assert running.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/ok", trust_env=False).is_success

    def remote(self, graph):
        return RemoteGraph(graph, url=self.url)

    def run(self, thread, graph, **options):
        return self.client.runs.wait(thread, graph, durability="sync", **options)

    def start(self, graph, input=None, **options):
        thread = self.client.threads.create()["thread_id"]
        return thread, self.run(thread, graph, input=input or {"goal": "Open the door"}, **options)

    def ask(self, graph="folder_loop", input=None, **options):
        """The ids of a paused thread and of its question."""
        thread, out = self.start(graph, input, **options)
        return thread, out["__interrupt__"][0]["value"]["question"]["id"]

    def runs(self, thread):
        return [run["status"] for run in self.client.runs.list(thread)]

    def hold(self, question):
        """Answers so that the agent stops in mid-run, until the second file exists."""
        self.workspace.inbox.answer(question, "retry", f"hold {question}", remember=False)
        return self.folder / f"hold {question}.began", self.folder / f"hold {question}.go"


@contextmanager
def serving(folder, auth=None):
    shutil.copytree(ROOT / "examples/server", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    shutil.copy(ROOT / "tests/served_graphs.py", folder)
    with ExitStack() as stack:
        url = os.environ.get(postgres.VARIABLE)
        served = Served(folder, url and stack.enter_context(postgres.scratch_schema(url)))
        stack.callback(served.client.close)
        names = [f"{where}_{kind}" for where in ("folder", "postgres")[: 1 + bool(url)] for kind in KINDS]
        config = json.loads((folder / "langgraph.json").read_text())
        config["graphs"] |= {name: f"served_graphs:{name}" for name in (*names, "nested", "canary")}
        if auth:
            (folder / "auth.py").write_text(auth)
            config = config | {"auth": {"path": "./auth.py:auth"}, "graphs": {"whoami": "served_graphs:whoami"}}
        (folder / "langgraph.json").write_text(json.dumps(config))
        # No key, proxy or tracing setting of the developer's reaches the server.
        env = {key: os.environ[key] for key in ("PATH", "PYTHONPATH", "SYSTEMROOT") if key in os.environ} | OFFLINE
        env |= {"JUDGMENT_WORKSPACE": str(served.workspace.path), "SERVED_DATABASE": served.database or ""}
        command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
        command += ["--host", "127.0.0.1", "--port", str(served.port), "--n-jobs-per-worker", "8"]
        log = stack.enter_context(served.log.open("w"))
        running = stack.enter_context(process(command, cwd=folder, env=env, stdout=log, stderr=log))
        wait_until(lambda: served.is_up(running))
        yield served
