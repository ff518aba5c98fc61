"""A write to PostgreSQL that guesses its rows takes one round trip, and a wrong guess changes nothing."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from judgment_graph import AlreadyAnswered, StorageError, Workspace
from judgment_graph.workspace import store_of
from tests.storage.relay import Relay
from tests.ways import ask


def counter(store):
    """A function that adds one to a row and to a total, and the values that its calls have read."""
    read = []

    def change():
        with store.rows("count") as rows:
            read.append(rows.get("test", "count") or 0)
            rows.put("test", "count", read[-1] + 1)
            rows.add("test", {"total": 1})

    return lambda: store.guessing(change), read


def stored(store):
    with store.rows() as rows:
        return rows.scan("test")


@pytest.fixture
def stores(database):
    """Two handles, neither of which knows what the other has written."""
    both = store_of(Workspace.init(database)), store_of(Workspace(database))
    both[1].require()
    return both


def test_a_right_guess_is_made_once_and_a_wrong_one_again(stores):
    (ours, read), (theirs, _) = map(counter, stores)
    ours(), ours(), theirs(), ours()
    assert (read, stored(stores[0])) == ([0, 1, 2, 3], {"count": 4, "total": 4})


def test_guesses_that_race_lose_no_write(stores):
    def count(store):
        def change():
            with store.rows("count") as rows:
                rows.put("test", "count", (rows.get("test", "count") or 0) + 1)

        store.guessing(change)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, stores * 60))
    assert stored(stores[0]) == {"count": 120}


WRITES = {
    "put": lambda rows: rows.put("test", "kept", 2),
    "add": lambda rows: rows.add("test", {"kept": 1}),
    "delete": lambda rows: rows.delete("test", "kept"),
    "delete_many": lambda rows: rows.delete_many("test", ["kept"]),
    "move": lambda rows: rows.move("test", "elsewhere", "kept"),
    "drop": lambda rows: rows.drop("test", "k"),
    "drop_zeros": lambda rows: rows.drop_zeros("test", "k"),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("read", [lambda rows: rows.get("test", "flag"), lambda rows: rows.keys("test", "f")])
def test_no_kind_of_write_follows_a_wrong_guess(stores, read, write):
    ours, theirs = stores
    with theirs.rows("count") as rows:
        rows.put_many("test", {"flag": 1, "kept": 0})

    def unless_flagged():
        with ours.rows("count") as rows:
            return read(rows) or WRITES[write](rows)

    assert ours.guessing(unless_flagged)
    assert (stored(theirs), theirs.keys("elsewhere")) == ({"flag": 1, "kept": 0}, [])


def test_a_write_that_cannot_depend_on_the_guess_is_made_once(stores):
    ours, theirs = stores
    counter(theirs)[0]()

    def change():
        with ours.rows("count") as rows:
            key = f"saw-{rows.get('test', 'count')}"
            ours.database.sql("INSERT INTO judgment_records VALUES ('other', ?, '1')", [key])

    ours.guessing(change)
    assert theirs.keys("other") == ["saw-1"]


def test_what_one_handle_remembers_of_a_question_does_not_undo_anothers_answer(database):
    _, request = ask(first := Workspace.init(database))
    Workspace(database).inbox.answer(request.id, "abort")
    with pytest.raises(AlreadyAnswered):
        first._questions._change(request.id, lambda known: known.refuse_second_answer() or known)
    first._questions.claim(request.id)
    assert Workspace(database).inbox.get(request.id).answer.action == "abort"


def test_a_guess_does_not_write_to_a_newer_schema(database, stores):
    count, _ = counter(stores[0])
    count()
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("INSERT INTO judgment_format VALUES (2)")
        with pytest.raises(StorageError, match="format 2"):
            count()
        connection.execute("DELETE FROM judgment_format WHERE version = 2")
    assert stored(stores[0]) == {"count": 1, "total": 1}


@pytest.fixture
def relayed(database):
    server = conninfo_to_dict(database)
    relay = Relay(server["host"], server.get("port", 5432))
    workspace = Workspace.init(f"{database}&host=127.0.0.1&port={relay.port}&sslmode=disable")
    yield workspace, relay
    workspace.close()
    relay.close()


def test_a_commit_that_never_arrived_is_sent_again(relayed):
    workspace, relay = relayed
    count, _ = counter(store_of(workspace))
    relay.cut = "before"
    count()
    assert (relay.cut, stored(store_of(workspace))) == (None, {"count": 1, "total": 1})


def test_a_commit_whose_reply_is_lost_is_an_error_and_is_not_made_twice(relayed):
    workspace, relay = relayed
    count, _ = counter(store_of(workspace))
    relay.cut = "after"
    with pytest.raises(StorageError, match="may have been committed"):
        count()
    assert stored(store_of(workspace)) == {"count": 1, "total": 1}


def test_a_lesson_whose_reply_is_lost_is_not_kept_twice(relayed):
    workspace, relay = relayed
    workspace.ledger.capture("Use metres.")
    relay.cut = "after"
    with pytest.raises(StorageError):
        workspace.ledger.capture("Give the date.")
    assert len(workspace.ledger.entries()) == 2
