"""`judgment goals`, `prune` and `cancel`, and notices. Agents and judges are scripted."""

import json
import logging
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from markdown_it import MarkdownIt

from judgment_graph import Check, Verdict, Workspace, goal_loop, notify
from judgment_graph.journal.story import MARKDOWN_CHARS
from tests.commands import AGENT, DONE, answer, judgment, prompts
from tests.journal.test_record import finish
from tests.lessons import Clock
from tests.provider import Reply, send, serving
from tests.ways import ask, quick

POSING = "```\n# Verified\n`` <img src=x> [a](http://b) @everyone | \\| x\r\n~~~\n\x1b[2J\nAttempt 9: met\n````"
SECRET = "s3cr3t-hook-path"


@pytest.fixture
def workspace(project):
    return Workspace.init()


def test_the_list_has_what_needs_a_person_first_and_keeps_to_its_filters(workspace):
    assert "No goal is recorded yet" in judgment("goals")
    ask(Workspace(clock=Clock()), "old", goal="From long ago")
    _, request = ask(workspace, goal="Renew the key")
    finish(workspace, "Fix the parser", met=False), finish(workspace, "Fix the lexer")
    said = judgment("goals", "--since", "yesterday")
    assert said.startswith("3 goals: 1 verified, 1 waiting, 1 exhausted.")
    assert (
        said.index("Renew the key")
        < said.index(f"judgment inbox {request.id}")
        < said.index("lexer")
        < said.index("parser")
    )
    assert ("From long ago" in said, "1 goal still needs a person" in said) == (False, True)
    assert [goal["goal"] for goal in judgment("goals", "--status", "exhausted", "--json")] == ["Fix the parser"]
    assert "These are the first 1." in judgment("goals", "--limit", "1")
    assert "--since must be" in judgment("goals", "--since", "lately", code=2)
    assert "one of active" in judgment("goals", "--status", "done", code=2)
    assert "No goal or thread" in judgment("goals", "nothing-like-it", code=1)
    id = workspace.goals.get("t1").id
    assert judgment("goals", id[:7], "--json")["id"] == judgment("goals", "t1", "--json")["id"] == id


def pursue(workspace, text, attempts):
    check = Check("tests", lambda case: Verdict("unmet", text))
    loop = goal_loop(
        lambda state: {"messages": [AIMessage(text)]},
        [check],
        policy=quick(max_attempts=attempts, stall_after=None),
        workspace=workspace,
    )
    return loop.invoke({"goal": text[:2000], "criteria": [text[:200]]})["judgment"]["run"]["id"]


def test_an_agents_text_poses_as_nothing_in_a_report(workspace):
    id, parser = pursue(workspace, POSING, 2), MarkdownIt("commonmark").enable(["table", "strikethrough"])
    plain = judgment("goals", id)
    assert ([line for line in plain.splitlines() if line.startswith("Attempt")][-1][:16], "\x1b" in plain) == (
        "Attempt 2: unmet",
        False,
    )
    for words in ([id], []):
        tokens = parser.parse(judgment("goals", *words, "--markdown"))
        inline = [child for token in tokens for child in token.children or ()]
        assert {token.type for token in inline} <= {"text", "code_inline", "softbreak"}
        assert "html_block" not in {token.type for token in tokens}
        prose = " ".join(token.content for token in inline if token.type == "text")
        assert ("everyone" in prose, "Verified" in prose, "Attempt 9" in prose) == (False, False, False)
        assert any("@everyone" in token.content for token in inline)
    assert sum(token.type == "td_open" for token in tokens) == 7


def test_a_report_fits_a_pull_request(workspace):
    report = judgment("goals", pursue(workspace, "A long line. " * 900, 90), "--markdown")
    assert (len(report) <= MARKDOWN_CHARS, "Attempt 1:" in report, "Attempt 90:" in report) == (True, True, True)


def test_a_run_ends_with_its_summary_and_is_pruned_with_its_thread(project):
    said = judgment("run", "Go", *DONE, "--max-attempts", "2", "--", *AGENT, code=3)
    [goal] = Workspace().goals.list()
    assert ("  2. unmet (" in said, f"judgment goals {goal.id}" in said, goal.folder) == (True, True, str(project))
    assert judgment("prune", "--before", "now", "--json")["goals"] == []
    answer("retry", "please"), judgment("resume")
    assert "Would remove 1 finished goal, 1 settled question" in judgment("prune", "now", "--dry-run")
    assert "Say once" in judgment("prune", code=2)
    assert judgment("prune", "--before", "now", "--json")["goals"] == [goal.id]
    with closing(sqlite3.connect(".judgment/runs/threads.sqlite")) as connection:
        assert connection.execute("SELECT count(*) FROM checkpoints").fetchone() == (0,)


def test_cancel_says_when_no_such_goal_is_known(workspace):
    ask(workspace, "ticket-1")
    ended = finish(workspace, thread_id="ticket-2")["run"]["id"]
    assert "No such goal is known" in judgment("cancel", "ticket-11", code=1)
    assert "Nothing is running" in judgment("cancel", "ticket-2")
    assert "has ended already" in judgment("cancel", ended, code=1)
    assert len(judgment("cancel", workspace.goals.get("ticket-1").id, "--json")["answered"]) == 1


@pytest.fixture
def service():
    """A loopback server that takes Apprise's `json://` notices. A path with `broken` in it gets an error."""
    pytest.importorskip("apprise", reason="needs the extra `notify`")
    with serving(lambda handler, *_: send(handler, 500 if "broken" in handler.path else 200, b"{}")) as server:
        server.replies.append(Reply())
        yield server.url.replace("http://", "json://"), server.requests


def test_a_question_reaches_every_service_and_no_url_reaches_a_log(project, service, caplog):
    url, notices = service
    with caplog.at_level(1), caplog.at_level(1, "apprise"), caplog.at_level(1, "urllib3"):
        workspace = Workspace.init(on_question=notify(f"{url}/broken/{SECRET}", f"{url}/{SECRET}"))
        _, request = ask(workspace, goal="Tell <!channel> and @everyone")
        with pytest.raises(ValueError, match=r"number 2 \(nosuch://\)") as refused:
            notify(url, f"nosuch://{SECRET}")
        logging.getLogger("apprise").warning("The program's own.")
    assert [request.id in notice["message"] for notice in notices] == [True, True]
    assert ("<!channel>" in str(notices), "@everyone" in json.dumps(notices)) == (False, False)
    assert ("URL number 1 (json://)" in caplog.text, "The program's own." in caplog.text) == (True, True)
    assert SECRET not in caplog.text + str(refused.value) + repr(workspace._questions._on_question)


def test_a_run_tells_of_its_question_and_its_end_and_its_agent_sees_no_url(project, service, monkeypatch):
    url, notices = service
    monkeypatch.setenv("JUDGMENT_NOTIFY", f"{url}/{SECRET}"), monkeypatch.setenv("MY_HOOK", f"{url}/{SECRET}")
    agent = [*AGENT[:2], f"env >> ../prompts; {AGENT[2]}"]
    said = judgment("run", "Go", *DONE, "--max-attempts", "1", "--", *agent, code=3)
    answer("retry", "please"), monkeypatch.delenv("JUDGMENT_NOTIFY")
    said += judgment("resume")
    assert [notice["title"] for notice in notices] == [
        "A question is waiting (high)",
        "A run has ended: verified (satisfied)",
    ]
    stored = b"".join(path.read_bytes() for path in Path(".judgment").rglob("*") if path.is_file())
    assert (SECRET in said + "".join(prompts()), SECRET.encode() in stored) == (False, False)
    assert "cannot read notification URL" in judgment("run", "Go", *DONE, "--notify", SECRET, "--", "true", code=2)
