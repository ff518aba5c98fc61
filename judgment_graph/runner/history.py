"""Removing finished runs from the checkpointer of `judgment run`."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection
from contextlib import closing

from judgment_graph.errors import StorageError
from judgment_graph.runner.job import Jobs
from judgment_graph.workspace import Workspace


def drop_threads(workspace: Workspace, threads: Collection[str]) -> None:
    """Delete these threads' checkpoints, but not an unfinished job's. A file that is a link is left alone."""
    jobs = Jobs(workspace)
    finished = {thread for thread in threads if thread.startswith("run-")} - set(jobs.ids())
    if not finished or not jobs.checkpointer.is_file() or jobs.checkpointer.is_symlink():
        return
    from langgraph.checkpoint.sqlite import SqliteSaver

    try:
        with closing(sqlite3.connect(jobs.checkpointer, timeout=60)) as connection:
            connection.execute("PRAGMA secure_delete = ON")
            saver = SqliteSaver(connection)
            saver.setup()
            for thread in finished:
                saver.delete_thread(thread)
    except sqlite3.Error as error:
        raise StorageError(f"Cannot use {jobs.checkpointer}: {error}.") from error
