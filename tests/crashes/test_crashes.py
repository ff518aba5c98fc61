"""A short round of the crash harness on each back end, and proof that its audit can object."""

import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.crashes.audit import objections
from tests.crashes.journal import Journal, only

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs kill -9, and a fork that is safe")


def harness(*arguments, sabotage="pass"):
    program = f"{sabotage}; from tests.crashes.__main__ import main; raise SystemExit(main())"
    command = [sys.executable, "-c", program, *map(os.fspath, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("back_end", ["folder", "postgres"])
def test_a_short_round(request, back_end):
    if back_end == "postgres":
        request.getfixturevalue("database")
    done = harness("--kills", "44", "--back-end", back_end)
    assert (done.returncode, done.stdout[:8]) == (0, "44 kills"), done.stdout + done.stderr


def test_it_objects_to_a_library_that_acknowledges_what_it_has_not_stored():
    sabotage = "from judgment_graph.ledger.files import LedgerFiles as Files; create = Files.create; "
    sabotage += "Files.create = lambda self, folder, *rest: folder == 'ledger/raw' or create(self, folder, *rest)"
    done = harness("--kills", "1", sabotage=sabotage)
    assert (done.returncode, "lost: round 0: 'Correction" in done.stdout) == (1, True), done.stdout + done.stderr


def first(items, **fields):
    return next(item for item in items.values() if fields.items() <= item.items())


def retried(evidence):
    """The first thread to be told to retry, and its question."""
    asked = first(evidence["questions"], action="retry")
    return evidence["threads"][asked["thread"]], asked


def record(evidence):
    """That thread's. The newest record may be a chat's, if the kill came late, and other rules hold for those."""
    return next(each for each in evidence["records"] if each["thread"] == retried(evidence)[1]["thread"])


def repeat_an_attempt(evidence):
    evidence["events"].insert(0, dict(only(evidence["events"], "attempt")[0]))


def overspend(evidence):
    last = only(evidence["events"], "attempt")[-1]
    evidence["events"] += [last | {"turn": last["turn"] + n, "told": "feedback"} for n in (1, 2)]
    evidence["threads"][last["thread"]]["attempts"] += 2


def pass_a_failure(evidence):
    """No first attempt is good."""
    attempt = only(evidence["events"], "attempt")[0]
    evidence["events"].append(attempt)
    evidence["threads"][attempt["thread"]]["status"] = "satisfied"


SABOTAGE = [
    ("lost", lambda e: retried(e)[1].update(by="someone else")),
    ("lost", lambda e: retried(e)[0].update(messages=[["ai", "good"]])),
    ("lost", lambda e: e["corrections"].remove(only(e["events"], "captured")[0]["text"])),
    ("lost", lambda e: e["corrections"].remove(f"Advice of {retried(e)[1]['by']}.")),
    ("twice", lambda e: retried(e)[0]["messages"].insert(0, ["human", retried(e)[1]["by"]])),
    ("twice", lambda e: e["corrections"].append(e["corrections"][0])),
    ("twice", repeat_an_attempt),
    ("overlap", lambda e: e["events"].insert(0, only(e["events"], "tool began")[0])),
    ("overlap", lambda e: only(e["events"], "intruded")[0].update(refused=False)),
    ("stranded", lambda e: retried(e)[1].update(status="claimed")),
    ("stranded", lambda e: retried(e)[0].update(next=["agent"])),
    ("stranded", lambda e: e["not_continued"].append("a question")),
    ("stranded", lambda e: first(e["runs"]).update(writing=True)),
    ("budget", overspend),
    ("budget", lambda e: retried(e)[0].update(attempts=0)),
    ("false success", pass_a_failure),
    ("applied once", lambda e: first(e["fixes"]).update(versions=2)),
    ("applied once", lambda e: first(e["runs"], status="applied")["files"].update({"tools.md": "Old."})),
    ("journal", lambda e: e["records"].append(record(e))),
    ("journal", lambda e: record(e)["attempts"].pop()),
    ("journal", lambda e: record(e).update(status="interrupted")),
    ("twice", lambda e: e["events"].extend(only(e["events"], "paid"))),
    ("unapproved", lambda e: e["events"].append(only(e["events"], "paid")[0] | {"amount": 1000})),
    ("leak", lambda e: first(e["chats"]).update(has_a_draft=True)),
    ("wrong reply", lambda e: first(e["chats"])["said"].append(["ai", "Again."])),
    ("lost", lambda e: first(e["chats"])["questions"][0].update(by="someone else")),
    ("error", lambda e: e["events"].append({"event": "error", "text": "Boom."})),
]


def test_each_rule_objects_to_evidence_that_breaks_it(tmp_path):
    done = harness("--kills", "1", "--keep", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    sound = json.loads((tmp_path / "0/evidence.json").read_text())
    for number, (rule, sabotage) in enumerate(SABOTAGE):
        sabotage(evidence := copy.deepcopy(sound))
        assert rule in dict(objections(evidence)), f"sabotage {number}"


def test_a_line_that_a_kill_cut_short_hides_no_other(tmp_path):
    (path := tmp_path / "journal").write_text('{"event": "answ')
    Journal(path).add("killed")
    assert Journal(path).read() == [{"event": "killed"}]
