"""A round: a fresh workspace, some kills, the recovery, and the evidence."""

import gc
import json
import os
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests import postgres
from tests.crashes import evidence
from tests.crashes.killing import in_child, jobs_at
from tests.crashes.site import Place
from tests.worker import wait_until


def warm_up(back_end):
    """Whatever is imported or compiled on first use is then there in every fork."""
    if back_end == "postgres":
        import langgraph.checkpoint.postgres  # noqa: F401

        import judgment_graph.storage.postgres  # noqa: F401
        from judgment_graph.storage import heartbeat

        heartbeat.SILENT_SECONDS = 0  # All workers are on this machine, which sees those that live.
    with tempfile.TemporaryDirectory() as folder, patch("judgment_graph._util.threads._Workers._IDLE_SECONDS", 0.01):
        (place := Place(Path(folder), "warm")).create()
        with jobs_at(place, "warm") as jobs:
            jobs.lap_without_replays()  # Replays leave idle threads behind.
            jobs.resume(["no agent"])
    wait_until(lambda: threading.active_count() == 1)
    gc.collect()
    gc.freeze()


@contextmanager
def _place(folder, seed, back_end):
    folder.mkdir(parents=True)
    if back_end == "folder":
        yield Place(folder, seed)
    else:
        with postgres.scratch_schema(os.environ[postgres.VARIABLE]) as url:
            yield Place(folder, seed, f"{url}&application_name=crashes-{os.getpid()}")


def _wait_for_the_server(url):
    """It frees a dead worker's locks only once it has seen the connection close."""
    import psycopg

    ours = "SELECT count(*) FROM pg_stat_activity WHERE application_name = current_setting('application_name')"
    with psycopg.connect(url, autocommit=True) as connection:
        wait_until(lambda: connection.execute(ours).fetchone() == (1,))


def _begin(place):
    place.create()
    with jobs_at(place, "first") as jobs:
        jobs.lap()


def _end(place):
    if place.url:
        _wait_for_the_server(place.url)
    with jobs_at(place, "last") as jobs:
        jobs.recover()
        found = {"not_continued": evidence.not_continued(jobs.site)}
        jobs.close_out()
        (place.folder / "evidence.json").write_text(json.dumps(found | evidence.gather(jobs.site)))


def play(folder, seed, back_end, killer, kills):
    with _place(folder, seed, back_end) as place:
        in_child(lambda: _begin(place))
        killer.run(place, kills)
        in_child(lambda: _end(place))
    return json.loads((folder / "evidence.json").read_text())
