"""A question belongs to one thread at one checkpoint, however that is copied or replayed. The models are scripted."""

import sqlite3
from contextlib import closing

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_config
from langgraph.types import Command, interrupt

from judgment_graph import Check, Policy, Step, Verdict, Workspace, goal_loop, plan_graph, resume, resume_answered
from judgment_graph.middleware import JudgmentMiddleware, ToolApprovalMiddleware
from judgment_graph.testing import ScriptedModel, tool_call
from tests.lessons import Clock
from tests.ways import done, thread

NEVER, ONCE = [Check("never", lambda case: False)], Policy(max_attempts=1)


class Paused:
    """A graph whose thread `original` waits for a person."""

    def __init__(self, kind, workspace, saver, asks_for_pin=False):
        self.workspace, self._saver, self.paid = workspace, saver, []

        def refund(dollars: int) -> str:
            """Pay a customer."""
            pin = interrupt("PIN?") if asks_for_pin else None
            self.paid.append((get_config()["configurable"]["thread_id"], pin))
            return "Paid."

        self.input = {"goal": "Go.", "messages": [("user", "Hi.")]}
        if kind == "plan":
            steps = [Step("a", "A.", NEVER), Step("b", "B.", NEVER)]
            self.graph, self.input = plan_graph(done, steps, policy=ONCE, workspace=workspace, checkpointer=saver), {}
        elif kind == "loop":
            self.graph = goal_loop(done, NEVER, policy=ONCE, workspace=workspace, checkpointer=saver)
        elif kind == "middleware":
            judging = JudgmentMiddleware(NEVER, policy=ONCE, workspace=workspace)
            self.graph = create_agent(ScriptedModel(["Done."]), middleware=[judging], checkpointer=saver)
        else:
            model = ScriptedModel([lambda said: "Ok." if said[-1].type == "tool" else tool_call("refund", dollars=4)])
            asking = ToolApprovalMiddleware({"refund": lambda case: Verdict("undecided")}, workspace, name="billing")
            self.graph = create_agent(model, [refund], middleware=[asking], checkpointer=saver)
        self.run(self.input, "original")
        self.checkpoint_id = self.graph.get_state(thread("original")).config["configurable"]["checkpoint_id"]
        self.question = workspace.inbox.pending()[0]

    def run(self, input, thread_id, **position):
        return self.graph.invoke(input, {"configurable": {"thread_id": thread_id, **position}}, durability="sync")

    def answer(self, thread_id, action, **options):
        return resume(self.graph, self.workspace, thread_id, action, **options)

    def copy(self):
        """As an Agent Server does it: the same rows under another id."""
        for table in ("checkpoints", "writes"):
            rows = self._saver.conn.execute(f"SELECT * FROM {table} WHERE thread_id = 'original'").fetchall()
            self._saver.conn.executemany(
                f"INSERT INTO {table} VALUES ('copy'{', ?' * (len(rows[0]) - 1)})", [row[1:] for row in rows]
            )

    def pending(self):
        return sorted(request.thread_id for request in self.workspace.inbox.pending())


@pytest.fixture
def paused(workspace):
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as connection:
        yield lambda kind, **options: Paused(kind, workspace, SqliteSaver(connection), **options)


def first_step(out):
    return out["plan"]["steps"]["a"]["status"]


@pytest.mark.parametrize("by_command", [False, True])
@pytest.mark.parametrize("order", [("copy", "original"), ("original", "copy")])
def test_a_plan_and_its_copy_each_follow_their_own_answer(paused, order, by_command):
    (plan := paused("plan")).copy()

    def answer(thread_id, action):
        if by_command:
            return plan.run(Command(resume={"action": action}), thread_id)
        return plan.answer(thread_id, action, request_id=plan.question.id if thread_id == "original" else None)

    assert [first_step(answer(order[0], "accept")), first_step(answer(order[1], "skip"))] == ["accepted", "skipped"]
    assert plan.pending() == ["copy", "original"]


@pytest.mark.parametrize("input", [None, {}], ids=["going on", "new input"])
def test_a_plans_copy_neither_uses_nor_withdraws_the_originals_answer(paused, workspace, input):
    (plan := paused("plan")).copy()
    workspace.inbox.answer(plan.question.id, "accept")
    assert (first_step(plan.run(input, "copy")), plan.pending()) == ("awaiting_human", ["copy", "copy", "original"])
    assert first_step(resume_answered(plan.graph, workspace)["original"]) == "accepted"


def test_a_replay_of_a_plan_asks_again(paused, workspace):
    (plan := paused("plan")).answer("original", "accept", request_id=plan.question.id)
    assert first_step(plan.run(None, "original", checkpoint_id=plan.checkpoint_id)) == "awaiting_human"
    [again] = (request for request in workspace.inbox.pending() if request.goal == "A.")
    assert first_step(plan.answer("original", "skip", request_id=again.id)) == "skipped"


@pytest.mark.parametrize("kind", ["loop", "middleware"])
def test_a_copy_of_an_answered_thread_follows_its_own_answer(paused, kind):
    (loop := paused(kind)).answer("original", "accept"), loop.copy()
    out = loop.run(Command(resume={"action": "abort"}), "copy", checkpoint_id=loop.checkpoint_id)
    assert out["judgment"]["status"] == "aborted"


@pytest.mark.parametrize(("action", "paid"), [("reject", []), ("approve", [("copy", None)])])
def test_a_call_on_a_copy_of_an_answered_thread_runs_only_if_it_is_approved_there(paused, action, paid):
    (chat := paused("call")).answer("original", "approve"), chat.copy()
    chat.run(Command(resume={"action": action}), "copy", checkpoint_id=chat.checkpoint_id)
    assert chat.paid == [("original", None), *paid]


def test_a_tools_own_interrupt_on_such_a_copy_gets_its_own_answer(paused):
    (chat := paused("call", asks_for_pin=True)).answer("original", "reject"), chat.copy()
    chat.run(Command(resume={"action": "approve"}), "copy", checkpoint_id=chat.checkpoint_id)
    chat.run(Command(resume="1234"), "copy", checkpoint_id=chat.checkpoint_id)
    assert chat.paid == [("copy", "1234")]


def test_a_call_that_is_approved_on_a_copy_runs_there(paused):
    (chat := paused("call")).copy()
    assert chat.answer("copy", "approve")["messages"][-1].text == "Ok."
    assert (chat.paid, chat.pending()) == ([("copy", None)], ["original"])


def test_another_graph_with_the_same_thread_id_leaves_an_approved_call_alone(paused, workspace):
    workspace.inbox.answer((chat := paused("call")).question.id, "approve")
    other = goal_loop(done, judge=lambda case: True, workspace=workspace, checkpointer=InMemorySaver(), name="reports")
    other.invoke({"goal": "Report."}, thread("original"))
    assert (list(resume_answered(chat.graph, workspace)), chat.paid) == (["original"], [("original", None)])


def test_a_copy_that_waits_at_a_tools_own_interrupt_gives_the_tool_its_answer(paused):
    (chat := paused("call", asks_for_pin=True)).answer("original", "approve"), chat.copy()
    chat.run(Command(resume={"action": "reject"}), "copy")
    assert chat.paid == [("copy", {"action": "reject"})]


def test_a_question_that_a_replay_asks_again_has_its_whole_time(tmp_path):
    workspace = Workspace.init(tmp_path / ".judgment", clock=(clock := Clock()))
    policy = Policy(max_attempts=1, answer_within=3600)
    plan = plan_graph(done, [Step("a", "A.", NEVER)], policy=policy, workspace=workspace, checkpointer=InMemorySaver())
    plan.invoke({}, thread())
    asked_at = plan.get_state(thread()).config
    resume(plan, workspace, "t1", "accept"), clock.skip(1)
    assert first_step(plan.invoke(None, asked_at)) == "awaiting_human"
