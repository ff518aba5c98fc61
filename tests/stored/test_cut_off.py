"""Threads that 0.1.0 left cut off at any step must be finished, in the way that docs/guarantees.md gives."""

import asyncio
from contextlib import AsyncExitStack, ExitStack
from itertools import groupby
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from judgment_graph import aresume, aresume_answered, resume, resume_answered
from tests.stored.cuts import cuts_of, restore
from tests.stored.stories import CALLS, CONFIG, HINT, LESSON, NEW_GOAL, PROMPT, STORIES, THREAD, open_workspace

LOOPS = ("loop", "bare-loop", "inside-agent", "middleware")
GOAL_CALLS = [
    "model to the door (taught)",
    "push door",
    "model locked (taught)",
    "judge The door is locked. ['No harm']",
    "model error (taught)",
    "model stuck (taught)",
    "judge I am stuck. ['No harm']",
    "model side door (taught)",
    "judge The side door is walled up. ['No harm']",
    "model to the window (taught)",
    "push window",
    "model in (taught)",
    "judge I am in. ['No noise']",
]


class Thread:
    """A stored thread, opened by today's code."""

    def __init__(self, cut, mode, stack):
        self.cut, self.story, self.workspace, self._runner = cut, STORIES[cut.story], open_workspace(), None
        if mode == "sync":
            saver = stack.enter_context(SqliteSaver.from_conn_string("threads.sqlite"))
        else:
            self._runner, held = stack.enter_context(asyncio.Runner()), AsyncExitStack()
            saver = self._runner.run(held.enter_async_context(AsyncSqliteSaver.from_conn_string("threads.sqlite")))
            stack.callback(lambda: self._runner.run(held.aclose()))
        self.graph = self.story.build(self.workspace, saver)

    def _call(self, plain, awaitable, *args, **options):
        return self._runner.run(awaitable(*args, **options)) if self._runner else plain(*args, **options)

    def _invoke(self, input):
        return self._call(self.graph.invoke, self.graph.ainvoke, input, CONFIG, durability="sync")

    def resume_answered(self):
        return self._call(resume_answered, aresume_answered, self.graph, self.workspace)

    def recover(self):
        """Once a question is filed, its answer is all that the thread needs."""
        if self.cut.answers and self.story.has_workspace:
            return self.resume_answered().get(THREAD)
        return None if self.cut.moment in ("filed", "paused") else self._invoke(None)

    def finish(self):
        out = self.recover()
        for answer in self.story.answers[self.cut.answers :]:
            if self.story.has_workspace:
                assert [request.thread_id for request in self.workspace.inbox.pending()] == [THREAD]
                out = self._call(resume, aresume, self.graph, self.workspace, THREAD, answer)
            else:
                out = self._invoke(Command(resume=answer))
        assert "__interrupt__" not in out
        assert (self.workspace.inbox.pending(), self.resume_answered()) == ([], {})
        return out


@pytest.fixture
def thread(request, tmp_path, monkeypatch):
    cut, mode = request.param
    monkeypatch.chdir(restore(cut, tmp_path))
    with ExitStack() as stack:
        yield Thread(cut, mode, stack)


def each(cuts):
    """Sync and async share nearly all their code, so only the last cut at each node is finished in both."""
    last = {(cut.story, cut.node): cut for cut in cuts if cut.story != "bare-loop"}
    cases = [*((cut, "sync") for cut in cuts), *((cut, "async") for cut in last.values())]
    return pytest.mark.parametrize("thread", cases, indirect=True, ids=[f"{cut}-{mode}" for cut, mode in cases])


@each(cuts_of(*LOOPS))
def test_a_goal_is_reached_and_no_finished_work_is_repeated(thread):
    out = thread.finish()
    judgment, messages = out["judgment"], out["messages"]
    assert (judgment["status"], judgment["attempts"]) == ("satisfied", 5)
    assert (judgment["goal"], judgment["criteria"]) == (NEW_GOAL, ["No noise"])
    assert [check["status"] for check in judgment["verdict"]["checks"]] == ["passed"]
    calls = GOAL_CALLS if thread.story.has_workspace else [call.removesuffix(" (taught)") for call in GOAL_CALLS]
    assert CALLS.read_text().splitlines() == calls

    assert [message.text for message in messages if message.type != "human"] == [
        *("", "It is locked.", "The door is locked."),
        *("I am stuck.", "The side door is walled up."),
        *("", "It opens.", "I am in."),
    ]
    turns = [kind for kind, _ in groupby(message.type for message in messages)]
    assert " ".join(turns) == "human ai tool ai human ai human ai human ai tool ai"
    told = [message.text for message in messages if message.type == "human"]
    assert ("Get in." in told[0], sum(HINT in text for text in told), len(set(told))) == (True, 1, len(told))
    lessons = thread.workspace.ledger.context("default", "agent")
    assert (lessons.text.count(LESSON), lessons.text.count(HINT)) == (1, int(thread.story.has_workspace))


@each([cut for cut in cuts_of(*LOOPS) if cut.answers == 2 and cut.node in ("judge", "model", "agent/tools")])
def test_a_protected_file_is_compared_with_the_stored_snapshot(thread):
    Path("rules.md").write_text("Break anything.\n")
    judgment = thread.recover()["judgment"]
    [check] = judgment["verdict"]["checks"]
    assert (judgment["status"], check["status"], "rules.md" in check["detail"]) == ("awaiting_human", "failed", True)


@each(cuts_of("learning"))
def test_a_fix_is_learned_and_applied_once(thread):
    learning, ledger = thread.finish()["learning"], thread.workspace.ledger
    [fix] = ledger.recommendations()
    assert (learning["status"], learning["applied"], learning["problems"]) == ("done", [fix.id], {})
    assert (len(learning["codified"]), [entry.state for entry in ledger.entries()]) == (3, ["resolved"] * 3)
    assert (fix.state, Path("prompt.md").read_text()) == (
        "applied",
        f"{PROMPT}\nLook the policy up before you answer.\n",
    )
    assert CALLS.read_text().splitlines() == ["codify", "codify", "codify", "redraft"]


@each(cuts_of("refinement"))
def test_an_edit_is_gated_and_applied_once_and_can_be_rolled_back(thread):
    refinement, runs = thread.finish()["refinement"], thread.workspace.refinements
    assert [(run.id, run.status) for run in runs.recent()] == [(refinement["id"], "applied")]
    assert (refinement["status"], Path("prompt.md").read_text()) == ("applied", f"{PROMPT}\nRefund within 30 days.\n")
    texts = ("as it was", "Refund in 30 days.", "Refund within 30 days.")
    replays = [f"replay {case}: {text}" for case in ("refund", "tone") for text in texts]
    assert sorted(CALLS.read_text().splitlines()) == sorted(["propose", *replays])
    runs.rollback(refinement["id"])
    assert Path("prompt.md").read_text() == PROMPT
