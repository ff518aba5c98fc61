"""Workspaces in databases and folders as people really set them up."""

import os
import signal
import stat
import subprocess
import sys
import time
import uuid
from urllib.parse import urlsplit

import pytest

from judgment_graph import NotInitialized, StorageError, Workspace, resume_answered
from judgment_graph.workspace import store_of
from tests import postgres
from tests.commands import AGENT, DONE, judgment
from tests.ways import ask, status
from tests.worker import wait_until

HOLDER = """\
import os, sys, time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from judgment_graph import Workspace
from judgment_graph.workspace import store_of

lock = store_of(workspace := Workspace(sys.argv[1])).try_lock("thread t1")
pool = ProcessPoolExecutor(1, get_context("fork"))
child = pool.submit(os.getpid).result()
assert workspace.inbox.pending() == [] and not (lock.check and lock.check())
print(child, flush=True)
time.sleep(600)
"""


def sql(url, statement):
    with pytest.importorskip("psycopg").connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def works(workspace):
    loop, request = ask(workspace, goal="Écris 報告.")
    workspace.inbox.answer(request.id, "retry", "もう一度.")
    ended = status(resume_answered(loop, workspace)["t1"])
    return (ended, [lesson.text for lesson in workspace.lessons.list()]) == ("satisfied", ["もう一度."])


@pytest.fixture
def new_database(database):
    name, url = f"scratch_{uuid.uuid4().hex}", os.environ[postgres.VARIABLE]

    def create(options=""):
        sql(url, f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        return urlsplit(url)._replace(path=f"/{name}").geturl()

    yield create
    sql(url, f"DROP DATABASE IF EXISTS {name} (FORCE)")


def test_the_tables_are_found_along_the_search_path(new_database):
    first = Workspace.init(url := new_database())
    held = store_of(first).try_lock("thread t1")
    sql(url, "CREATE SCHEMA AUTHORIZATION CURRENT_USER")
    for later in (Workspace(f"{url}?application_name=a"), Workspace.init(f"{url}?application_name=b")):
        _, request = ask(later, str(later))
        assert (first.inbox.get(request.id).status, store_of(later).try_lock("thread t1")) == ("pending", None)
    held.release()


def test_a_schema_that_is_asked_for_gets_its_own_tables_or_is_refused(new_database):
    ask(Workspace.init(url := new_database()))
    team = f"{url}?options=-csearch_path%3D%22Team%22,public"
    with pytest.raises(StorageError, match="schema Team does not exist"):
        Workspace.init(team)
    sql(url, 'CREATE SCHEMA "Team"')
    assert Workspace.init(team).inbox.pending() == []


def test_a_schema_that_the_role_may_not_use_is_an_error_and_one_that_is_not_made_yet_is_dormant(new_database):
    sql(url := new_database(), 'CREATE SCHEMA "team-x"')
    assert works(Workspace.init(f"{url}?options=-csearch_path%3Dteam-x"))
    with pytest.raises(StorageError, match="this role may not use it"):
        Workspace(f"{url}?options=-csearch_path%3Dteam-x%20-crole%3Dpg_monitor").inbox.pending()
    with pytest.raises(NotInitialized):
        Workspace(f"{url}?options=-csearch_path%3Dlater").inbox.pending()


def test_a_database_in_sql_ascii(new_database):
    assert works(Workspace.init(new_database("ENCODING 'SQL_ASCII' LOCALE 'C'")))


def test_of_several_hosts_only_the_primary_is_used(database):
    if not postgres.program("initdb"):
        pytest.skip("needs PostgreSQL's initdb, to start servers of its own")
    with postgres.scratch_server() as primary, postgres.scratch_server(primary=primary) as standby:
        workspace = Workspace.init(
            primary.url.replace(port := f":{primary.port}/", f"{port[:-1]},127.0.0.1:{standby.port}/")
        )
        primary.crash()
        with pytest.raises(StorageError):
            workspace.ledger.capture("Not acknowledged.")
        primary.start()
        assert works(workspace)
        workspace.close()


def test_a_lock_outlasts_the_servers_transaction_timeout():
    if not (programs := os.environ.get(postgres.NEWER)):
        pytest.skip(f"needs PostgreSQL 17 or later: set {postgres.NEWER} to the folder of its programs")
    with postgres.scratch_server(programs) as server:
        workspace = Workspace.init(server.url)
        workspace.close()
        sql(server.url, "ALTER ROLE tester SET transaction_timeout = '1s'")
        lock = store_of(workspace).try_lock("thread t1")
        time.sleep(1.5)
        assert (lock.check(), store_of(workspace).try_lock("thread t1")) == (None, None)
        lock.release(), workspace.close()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.both_back_ends
def test_a_lock_dies_with_its_holder_though_a_forked_child_lives(workspace, location):
    with subprocess.Popen([sys.executable, "-c", HOLDER, location], stdout=subprocess.PIPE) as holder:
        try:
            orphan = int(holder.stdout.readline())
            assert store_of(workspace).try_lock("thread t1") is None
        finally:
            holder.terminate()
    try:
        wait_until(lambda: (lock := store_of(workspace).try_lock("thread t1")) and not lock.release())
    finally:
        os.kill(orphan, signal.SIGKILL)


@pytest.mark.parametrize(
    "settings",
    [
        "host=db dbname=app",
        "dbname = app user=me",
        "Server=db;Database=app;Password=hunter2;",
        "Uid=me;Pwd=hunter2",
        "me:hunter2@db:5432/app",
    ],
)
def test_connection_settings_never_become_a_folder(tmp_path, monkeypatch, settings):
    monkeypatch.chdir(tmp_path)
    said = judgment("init", "--workspace", settings, code=2)
    assert ("postgresql://" in said, "hunter2" in said, os.listdir()) == (True, False, [])


@pytest.mark.parametrize(
    ("end", "said"),
    [
        ("@db/app?schema=public", "Remove schema. To choose a schema"),
        ("@db/app?sslmode=require&pgbouncer=true&connection_limit=1", r"Remove pgbouncer, connection_limit\.$"),
        ("@db/app?options=-csearch_path=team", "second = in a parameter"),
        ("/x?hunter2=1@db/app", "percent-encoded"),
    ],
)
def test_a_parameter_of_another_driver_is_named(end, said):
    pytest.importorskip("psycopg")
    with pytest.raises(ValueError, match=said) as caught:
        Workspace(f"postgresql://me:hunter2{end}")
    assert "hunter2" not in str(caught.value)


@pytest.mark.skipif(os.name != "posix", reason="needs a umask")
def test_every_file_of_a_folder_obeys_the_umask(project):
    before = os.umask(0o002)
    try:
        judgment("run", "Go.", *DONE, "--max-attempts", 1, "--", *AGENT, code=3)
        workspace = Workspace(".judgment")
        assert works(workspace)
    finally:
        os.umask(before)
    found = list(workspace.path.rglob("*"))
    assert len([path for path in found if path.suffix == ".sqlite"]) == 3
    assert [path for path in found if not path.stat().st_mode & stat.S_IWGRP] == []
