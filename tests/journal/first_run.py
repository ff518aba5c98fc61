"""A process that starts goals on SQLite: `python -m tests.journal.first_run FOLDER LOCATION WAY THREAD...`.

The model is scripted. Each of its turns adds a line to `turns`, and the second waits while the file `hold` exists.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config

from judgment_graph import Workspace
from judgment_graph.testing import ScriptedModel
from tests.ways import build, quick, thread
from tests.worker import wait_until


def open_loop(folder, workspace, way, saver, waits=True):
    def reply(messages):
        turn = sum(message.type == "ai" for message in messages) + 1
        with (folder / "turns").open("a") as file:
            file.write(f"{get_config()['configurable']['thread_id']} {turn}\n")
        wait_until(lambda: turn == 1 or not (waits and (folder / "hold").exists()))
        return f"Turn {turn}."

    options = {"judge": lambda case: case.messages[-1].text != "Turn 1.", "policy": quick(), "workspace": workspace}
    return build(way, ScriptedModel([reply]), checkpointer=saver, **options)


def main(folder, location, way, *threads):
    with SqliteSaver.from_conn_string(f"{folder}/threads.sqlite") as saver, ThreadPoolExecutor(len(threads)) as pool:
        loop = open_loop(Path(folder), Workspace(location), way, saver)
        list(pool.map(lambda name: loop.invoke({"goal": "Go."}, thread(name), durability="sync"), threads))


if __name__ == "__main__":
    main(*sys.argv[1:])
