"""What only PostgreSQL can do wrong: lose a connection, restart, sit behind a proxy, or leak a password."""

import logging
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from typer.testing import CliRunner

from judgment_graph import ResumeFailed, StorageError, Verdict, Workspace, refinement_graph, resume_answered
from judgment_graph.cli import app
from judgment_graph.storage.database import LONG_LIVED_LOCKS, Database
from judgment_graph.workspace import store_of
from tests import postgres
from tests.lessons import pattern_of
from tests.refinery import APPLIED, Shop
from tests.storage.relay import Relay
from tests.ways import Driver, ask, scripted_check, status
from tests.worker import wait_until

SECRET = "hunter2secret"


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@pytest.fixture
def named(database, tmp_path):
    """A workspace whose connections can be told from other tests', and what cuts those that hold a lock."""
    name = f"test{abs(hash(database))}"
    ours = f"application_name = '{name}' AND state = 'idle in transaction'"
    holders = f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {ours}"
    workspace = Workspace.init(f"{database}&application_name={name}")
    yield workspace, lambda: sql(database, holders)
    workspace.close()


@pytest.fixture
def own_server(database):
    if not postgres.program("initdb"):
        pytest.skip("needs PostgreSQL's initdb, to start a server of its own")
    with postgres.scratch_server() as server:
        yield server


def test_a_newer_schema_is_refused_by_name(database):
    workspace = Workspace.init(database)
    sql(database, "UPDATE judgment_format SET version = 2")
    for use in (workspace.inbox.pending, workspace.refinements.recent, lambda: Workspace.init(database)):
        with pytest.raises(StorageError, match="has format 2, and this release reads up to 1"):
            use()


def test_two_schemas_share_neither_data_nor_locks(database):
    with postgres.scratch_schema(database.partition("?")[0]) as other:
        first, second = Workspace.init(database), Workspace.init(other)
        first.ledger.capture("Only here.")
        locks = [store_of(workspace).try_lock("thread t1") for workspace in (first, second)]
        assert (second.ledger.entries(), all(locks)) == ([], True)
        for lock in locks:
            lock.release()
        second.close()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://tester:{secret}@127.0.0.1:{port}/postgres",
        "postgresql+psycopg://tester@127.0.0.1:{port}/postgres?password={secret}",
        "postgres://tester:{secret}@127.0.0.1:{closed}/postgres",
        "postgresql://tester:a@{secret}@127.0.0.1:{port}/postgres",
        "postgresql://127.0.0.1:{secret}/b@127.0.0.1:{port}/postgres",
        "postgresql://tester:{secret}%zz@127.0.0.1:{port}/postgres",
        "postgresql://tester:{secret}@[::1/postgres",
        "postgresql:/tester:{secret}@127.0.0.1:{closed}/postgres",
        "jdbc:postgresql://tester:{secret}@127.0.0.1:{closed}/db",
        "host=127.0.0.1 password={secret}",
        "mysql://tester:{secret}@127.0.0.1:{closed}/db",
    ],
)
def test_a_password_is_in_no_error_or_log(database, url, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    url = url.format(secret=SECRET, port=urlsplit(database).port, closed=postgres.free_port())
    with pytest.raises((StorageError, ValueError), match=r"authentication failed|refused|URL") as raised:
        Workspace(url).inbox.pending()
    result = CliRunner().invoke(app, ["init", "--workspace", url], catch_exceptions=False)
    said = [*traceback.format_exception(raised.value), result.output, caplog.text]
    with suppress(ValueError):
        said.append(repr(Workspace(url)))
    assert (SECRET in "".join(said), result.exit_code in (1, 2), list(tmp_path.iterdir())) == (False, True, [])


def test_every_query_can_use_an_index(database, tmp_path, monkeypatch):
    run, seen = Database.sql, {}
    monkeypatch.setattr(
        Database, "sql", lambda self, text, values=(): seen.update({text: values}) or run(self, text, values)
    )
    loop, request = ask(workspace := Workspace.init(database))
    workspace.inbox.answer(request.id, "retry", "Try the other door.")
    resume_answered(loop, workspace)
    pattern_of(workspace.ledger)
    workspace.ledger.similar("door")
    workspace.refinements.resolve(Shop(workspace, tmp_path).gate()["id"], "applied")
    queries = {text: values for text, values in seen.items() if "judgment_" in text and "?" in text}
    with psycopg.connect(database, cursor_factory=psycopg.ClientCursor) as connection:
        connection.execute("SET enable_seqscan = off")
        plans = [
            str(connection.execute(f"EXPLAIN {text.replace('?', '%s')}", values).fetchall())
            for text, values in queries.items()
        ]
    assert len(plans) > 10
    assert [plan for plan in plans if "Scan" in plan.replace("Values Scan", "") and "Index Cond" not in plan] == []


def test_a_write_under_a_lost_lock_is_not_committed(named):
    workspace, cut = named
    store = store_of(workspace)
    for lock in (store.holding("ledger"), store.changing("k")):
        with pytest.raises(StorageError), lock:
            store.write("labels", "k", {"cut": len(cut())})
        assert store.read("labels", "k") is None


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "subgraph"])
def test_a_worker_that_loses_its_lock_stops_and_the_next_one_finishes(named, way, mode):
    (workspace, cut), judged = named, []

    def judge(case):
        judged.append(case.messages[-1].text)
        return len(judged) > 1 or Verdict("blocked")

    loop = Driver(
        way, mode, ["Help.", lambda messages: f"Cut {len(cut())}.", "Done."], judge=judge, workspace=workspace
    )
    loop.start()
    workspace.inbox.answer(workspace.inbox.pending()[0].id, "retry")
    with pytest.raises(ResumeFailed) as raised:
        loop.resume_answered()
    assert (raised.group_contains(StorageError, match="lock on thread t1 was lost"), judged) == (True, ["Help."])
    out = loop.resume_answered()["t1"]
    assert (status(out), len(judged), out["judgment"]["attempts"]) == ("satisfied", 2, 2)  # The loss cost no attempt.


def test_a_restart_loses_nothing_and_needs_no_new_workspace(own_server, caplog):
    workspace = Workspace.init(own_server.url)
    loop, request = ask(workspace)
    entry = workspace.ledger.capture("Kept.")
    workspace.inbox.answer(request.id, "retry")
    own_server.crash()
    own_server.start()
    assert workspace.ledger.entries() == [entry]
    own_server.crash()
    with pytest.raises(StorageError, match=r"Cannot use postgresql://tester@127.*(refused|closed)"):
        workspace.ledger.capture("Not acknowledged.")
    own_server.start()
    assert (status(resume_answered(loop, workspace)["t1"]), workspace.ledger.entries()) == ("satisfied", [entry])
    assert postgres.PASSWORD not in caplog.text
    workspace.close()


@pytest.fixture
def pooled(own_server):
    """The URL of a PgBouncer that pools transactions and, as many do, ignores `options`."""
    if not (pgbouncer := postgres.program("pgbouncer")):
        pytest.skip("needs PgBouncer")
    port, folder = postgres.free_port(), own_server.folder
    (folder / "users").write_text(f'"tester" "{postgres.PASSWORD}"\n')
    (folder / "pooler.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={own_server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
        "pool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\nignore_startup_parameters = options\n"
    )
    url = own_server.url.replace(str(own_server.port), str(port))

    def listening():
        with suppress(psycopg.OperationalError):
            return sql(url, "SELECT 1")

    with subprocess.Popen([pgbouncer, "-q", "pooler.ini"], cwd=folder, **postgres.AS_USER) as pooler:
        try:
            wait_until(listening)
            yield url
        finally:
            pooler.kill()


def test_everything_works_behind_a_transaction_pooler(pooled, tmp_path):
    workspace = Workspace.init(pooled)
    held = store_of(workspace).try_lock("thread t1")
    loop, request = ask(workspace)
    workspace.inbox.answer(request.id, "retry", "Again.")
    assert resume_answered(loop, workspace) == {}
    held.release()
    assert status(resume_answered(loop, workspace)["t1"]) == "satisfied"
    made = Shop(workspace, tmp_path)
    workspace.refinements.resolve(made.gate()["id"], "applied")
    assert (made.texts[0], sql(pooled, "SELECT * FROM pg_locks WHERE locktype = 'advisory'")) == (APPLIED[0], [])
    sql(pooled, "CREATE SCHEMA red")
    for options in ("-csearch_path%3Dred", "-c%20search_path%3Dred,public", "--search-path%3Dred"):
        for use in (Workspace.init, lambda url: Workspace(url).inbox.pending()):
            with pytest.raises(StorageError, match="asks for the search_path red"):
                use(f"{pooled}?options={options}")
    with pytest.raises(StorageError, match="asks for the role pg_monitor"):
        Workspace.init(f"{pooled}?options=-crole%3Dpg_monitor")
    workspace.close()


def test_a_pooler_that_takes_the_servers_place_later_is_refused_too(pooled, own_server):
    Workspace.init(own_server.url).close(), sql(own_server.url, "CREATE SCHEMA red")
    both = pooled.replace("@", f"@127.0.0.1:{(relay := Relay('127.0.0.1', own_server.port)).port},")
    red = Workspace.init(f"{both}?options=-csearch_path%3Dred")
    relay.close()
    sql(own_server.url, "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name ~ 'judg'")
    with pytest.raises(StorageError, match="asks for the search_path red"):
        red.inbox.pending()
    red.close()


@pytest.mark.parametrize("way", ["goal_loop", "middleware", "subgraph"])
def test_a_loop_on_the_postgres_checkpointer(database, way):
    workspace = Workspace.init(database)
    with PostgresSaver.from_conn_string(database) as saver:
        saver.setup()
        loop = Driver(
            way, "sync", ["Done."], saver, checks=[scripted_check(False, False, False, True)], workspace=workspace
        )
        loop.start()
        report = refinement_graph("agent", workspace=workspace, threads=saver).invoke({})["refinement"]
        assert status(loop.resume("retry")) == "satisfied"
    assert [finding["kind"] for finding in report["findings"]] == ([] if way == "subgraph" else ["task_failed"])


def test_the_extra_is_named_when_it_is_missing():
    program = "import sys; sys.modules['psycopg'] = None; import judgment_graph as j; j.Workspace('postgresql:///x')"
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=Path(__file__).parents[1], check=False
    )
    assert "judgment-graph[postgres]" in result.stderr


def test_a_process_that_holds_all_its_long_locks_still_works(database):
    workspace = Workspace.init(database)
    held = [store_of(workspace).try_lock(f"thread {n}") for n in range(LONG_LIVED_LOCKS + 1)]
    Workspace(database).close()
    assert (held.pop(), all(held), workspace.ledger.detect()) == (None, True, [])
    for lock in held:
        lock.release()
    store_of(workspace).try_lock("another").release()


def test_a_newer_format_is_refused_by_a_handle_that_is_open_already(database):
    _, request = ask(workspace := Workspace.init(database))
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("INSERT INTO judgment_format VALUES (2)")
        for use in (workspace.inbox.pending, lambda: workspace.inbox.answer(request.id, "abort"), workspace.goals.list):
            with pytest.raises(StorageError, match="format 2"):
                use()
        connection.execute("DELETE FROM judgment_format WHERE version = 2")
    assert workspace.inbox.get(request.id).status == "pending"


def test_texts_stay_text_when_statements_share_a_round_trip(database):
    store, text = store_of(Workspace.init(database)), "'); DROP TABLE judgment_files; -- \\' %s %(a)s ? $1 RETURNING é"
    with store.rows("test") as rows:
        rows.put(text, "k", text), rows.put(text, "l", -1)
    with store.rows() as rows, store.reading_ahead(lambda: (rows.get(text, "k"), rows.get(text, "l"))):
        assert (rows.get(text, "k"), rows.get(text, "l")) == (text, -1)
        rows.put(text, "k", "new")
        assert rows.get(text, "k") == "new"
