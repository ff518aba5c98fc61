"""The loop under arbitrary agents, checks, judges, answers and restarts, held to four promises. The model is scripted.

1. No failure reads as success.  2. Checks outrank models.  3. Everything is bounded.  4. One question gets one answer.
"""

import itertools
import tempfile
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import HealthCheck, Phase, event, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from langchain.agents.middleware import before_model
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.types import Command

from judgment_graph import AlreadyAnswered, Check, NoSuchQuestion, Verdict, Workspace
from tests.lessons import Clock
from tests.ways import Driver, HttpError, costing, is_plain_json, quick, status, thread

THREADS, TOKENS, DAY = ("t1", "t2"), 100, 86_400
ENDS = {"accept": "accepted", "skip": "skipped", "abort": "aborted"}
ERRORS = {"fails": 503, "is refused": 401, "is limited": 429}


class Crash(BaseException):
    """Nothing in the loop may handle it, so it stands for the death of the process."""


@dataclass
class Turn:
    agent: str
    check: object
    judge: object
    mishap: str | None
    heard: list = field(default_factory=list)

    @property
    def verified(self):
        return self.agent == "replies" and self.check is True and self.judge is True

    @property
    def waits(self):
        said = self.judge if "judge" in self.heard and self.check is True else self.check
        spotted = "judge" in self.heard and self.judge == "waiting"
        return self.agent == "is limited" or (self.agent == "replies" and (said == "waiting" or spotted))


@dataclass
class Question:
    id: str
    thread: str
    deadline: float | None
    first: dict | None = None
    settled: bool = False


@dataclass
class Goal:
    budgets: list = field(default_factory=lambda: [[]])
    messages: list = field(default_factory=list)
    question: Question | None = None
    cancelled: bool = False
    refused_input: bool = False


OPINIONS = [False, "blocked", "waiting", "undecided", None, "raises", 1]
turns = st.builds(
    Turn,
    agent=st.sampled_from(["replies"] * 6 + list(ERRORS)),
    check=st.sampled_from([True] * 6 + [False] * 2 + OPINIONS),
    judge=st.sampled_from([True] * 4 + OPINIONS),
    mishap=st.sampled_from([None] * 9 + ["agent", "judge", "cancel"]),
)
scripts, threads = st.lists(turns, min_size=1, max_size=4), st.sampled_from(THREADS)
routes = st.sampled_from(["inbox", "resume", "command"])
actions = st.sampled_from(["retry", "retry", "edit", "accept", *ENDS])
policies = st.builds(
    quick,
    max_attempts=st.integers(1, 3),
    max_waits=st.integers(1, 2),
    stall_after=st.sampled_from([None, 2]),
    confirm_done=st.booleans(),
    max_tokens=st.sampled_from([None, 2 * TOKENS]),
    answer_within=st.sampled_from([None, DAY]),
    on_deadline=st.sampled_from(["abort", "skip"]),
)
BAD_ANSWERS = [
    {"action": "approve"},
    {"action": "edit"},
    {"action": "accept", "goal": "Less."},
    {"action": "retry", "message": 5},
]


def opinion(value):
    if value == "raises":
        raise RuntimeError("It broke.")
    return Verdict(value, "So it seems.") if isinstance(value, str) else value


class Loop(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.clock, self.saver = tempfile.TemporaryDirectory(), Clock(), InMemorySaver()
        self.goals, self.questions, self.script, self.people = {}, [], [], itertools.count()
        self.times_heard, self.broken = {}, []

    def teardown(self):
        self.folder.cleanup()

    @initialize(
        way=st.sampled_from(["goal_loop", "middleware", "subgraph"]),
        mode=st.sampled_from(["sync", "async"]),
        policy=policies,
        spot_blockers=st.booleans(),
        script=scripts,
    )
    def build(self, way, mode, policy, spot_blockers, script):
        self.way, self.mode, self.policy, self.spot_blockers = way, mode, policy, spot_blockers
        Workspace.init(self.folder.name)
        self.restart()
        self.new_goal("t1", script)

    @precondition(lambda self: self.waiting())
    @rule()
    def restart(self):
        self.workspace = Workspace(self.folder.name, self.clock)
        checks = [Check("optional", lambda case: True, required=False), Check("tests", self.check)]
        options = {"checks": checks, "judge": self.judge, "policy": self.policy, "spot_blockers": self.spot_blockers}
        options |= {"workspace": self.workspace, "middleware": [before_model(name="Dying")(self.maybe_crash)]}
        self.loop = Driver(self.way, self.mode, [self.agent], self.saver, **options)

    # The scripted parts. The loop would take a failed assertion in one for that part's error, so they only note it.

    def require(self, condition, promise):
        if not condition:
            self.broken.append(promise)
            raise Crash

    def running(self):
        name = get_config()["configurable"]["thread_id"]
        return name, self.goals[name]

    def next_turn(self):
        """The last one repeats for ever, so only the policy can end the loop."""
        turn = replace(self.script[0], heard=[])
        self.script = self.script[1:] or [replace(turn, mishap=None)]
        return turn

    def maybe_crash(self, state, runtime):
        """Not in the model, since under async LangChain turns whatever that raises into an ordinary error."""
        if self.broken or (self.script[0].mishap == "agent" and self.next_turn()):
            raise Crash

    def agent(self, messages):
        name, goal = self.running()
        turn, budget, policy = self.next_turn(), goal.budgets[-1], self.policy
        waits = len(list(itertools.takewhile(lambda earlier: earlier.waits, reversed(budget))))
        tokens = TOKENS * sum(earlier.agent == "replies" for earlier in budget)
        self.require(goal.question is None and not goal.cancelled, "4: the agent ran with no answer that allows it")
        self.require(sum(not earlier.waits for earlier in budget) < policy.max_attempts, "3: attempts")
        self.require(waits <= policy.max_waits, "3: waits")
        self.require(tokens < (policy.max_tokens or tokens + 1), "3: tokens")
        budget.append(turn)
        if turn.mishap == "cancel":
            self.workspace.cancel(name)
            goal.cancelled = True
        return costing(TOKENS) if turn.agent == "replies" else HttpError(ERRORS[turn.agent], 0.001)

    def check(self, case):
        turn = self.running()[1].budgets[-1][-1]
        self.require(not turn.heard, "3: one check and one verdict for an attempt")
        turn.heard.append("check")
        return opinion(turn.check)

    def judge(self, case):
        turn = self.running()[1].budgets[-1][-1]
        self.require(turn.heard == ["check"], "2: the checks run first")
        self.require(turn.check is True or (self.spot_blockers and turn.check is False), "2: a check settles it")
        if turn.mishap == "judge":
            turn.mishap, turn.heard = None, []
            raise Crash
        turn.heard.append("judge")
        return opinion(turn.judge)

    # What we expect, and running the loop.

    def surviving(self, call, recovery):
        while True:
            try:
                return call()
            except Crash:
                assert not self.broken
                event("a crash")
                self.restart()
                call = recovery

    def send(self, name, input):
        return self.surviving(lambda: self.loop.send(input, name), lambda: self.loop.send(None, name))

    def first_answer(self, question):
        if not (question.first or question.settled) and self.now >= (question.deadline or float("inf")):
            question.first = {"action": self.policy.on_deadline, "by": "expiry"}
        return question.first

    @property
    def now(self):
        return self.clock().timestamp()

    def expect_continuation(self, name):
        """The status that the answer ends the goal with, if it does."""
        goal = self.goals[name]
        answer, goal.question.settled, goal.refused_input = goal.question.first, True, False
        event(f"continued after {answer['action']}{' by expiry' * (answer['by'] == 'expiry')}")
        if answer["action"] in ENDS:
            confirmed = answer["action"] == "accept" and goal.budgets[-1][-1].verified
            return "satisfied" if confirmed else ENDS[answer["action"]]
        goal.question = None
        goal.budgets.append([])
        if "message" in answer and not goal.cancelled:
            self.times_heard[answer["message"]] = 1
            goal.messages.append(answer["message"])
        return None

    def stopped(self, name, out, ending=None):
        assert not self.broken
        goal = self.goals[name]
        event(f"stopped as {status(out)}")
        if ending or goal.cancelled:
            assert status(out) == (ending or "aborted")
        else:
            last = goal.budgets[-1][-1]
            passes = last.verified and not self.policy.confirm_done
            assert status(out) == (
                "satisfied" if passes else "aborted" if last.agent == "is refused" else "awaiting_human"
            )
        goal.question = None
        if status(out) == "awaiting_human":
            [interrupt] = out["__interrupt__"]
            id, within = interrupt.value["question"]["id"], self.policy.answer_within
            assert id not in [question.id for question in self.questions]
            goal.question = Question(id, name, within and self.now + within)
            self.questions.append(goal.question)
        else:
            assert is_plain_json(out["judgment"])
            counted = sum(not turn.waits for budget in goal.budgets for turn in budget)
            assert out["judgment"]["attempts"] == counted or goal.cancelled

    def state_of(self, name):
        state = self.loop.graph.get_state(thread(name))
        return state.values | {"__interrupt__": state.interrupts}

    def waiting(self):
        return [goal.question for goal in self.goals.values() if goal.question]

    def give(self, question, route, answer):
        if route == "inbox":
            return self.workspace.inbox.answer(question.id, **answer)
        if route == "command":
            return self.send(question.thread, Command(resume=answer))
        return self.loop.resume(answer, question.thread, request_id=question.id)

    # The rules.

    @rule(name=threads, script=scripts, then=st.none() | st.tuples(routes, actions, scripts))
    def new_goal(self, name, script, then=None):
        if name in self.goals and (overtaken := self.goals[name].question):
            overtaken.settled = True
            if self.way == "subgraph":  # Its messages reach the parent only when it ends.
                self.times_heard |= dict.fromkeys(self.goals[name].messages, 0)
        self.goals[name], self.script = Goal(), script
        self.stopped(name, self.send(name, {"goal": "Write the report."}))
        if then and (question := self.goals[name].question):
            self._answer(question, *then)

    @precondition(lambda self: self.waiting() and self.way != "subgraph")
    @rule(data=st.data())
    def bad_goal(self, data):
        """On a paused parent it drops the subgraph's question, which test_asking.py covers."""
        name = data.draw(st.sampled_from(self.waiting())).thread
        with pytest.raises(ValueError, match="blank"):
            self.send(name, {"goal": " "})
        self.goals[name].refused_input = True

    def _answer(self, question, route, action, script):
        name, by, goal = question.thread, f"<person {next(self.people)}>", self.goals[question.thread]
        answer = {"action": action, "by": by, "message": f"From {by}."} | (
            {"goal": "Less."} if action == "edit" else {}
        )
        self.script, self.times_heard[answer["message"]] = script, 0
        if route == "command" and (question.settled or goal.refused_input):
            route = "resume"  # A Command names no question, and finds none after refused input.
        if (first := self.first_answer(question)) and route != "command":
            with pytest.raises(AlreadyAnswered) as refusal:
                self.give(question, route, answer)
            assert (refusal.value.action, refusal.value.by) == (first["action"], first["by"])
        elif question.settled:
            with pytest.raises(NoSuchQuestion):
                self.give(question, route, answer)
        else:
            question.first = first or answer
            if route == "inbox":
                self.give(question, route, answer)
                return
            ending = self.expect_continuation(name)
            try:
                out = self.give(question, route, answer)
            except Crash:
                assert not self.broken
                self.restart()
                self.resume_answered(self.script, also=name)
            else:
                self.stopped(name, out, ending)

    @precondition(lambda self: self.waiting())
    @rule(data=st.data(), route=routes, script=scripts, action=actions)
    def answer(self, data, route, action, script):
        self._answer(data.draw(st.sampled_from(self.waiting())), route, action, script)

    @precondition(lambda self: self.questions)
    @rule(data=st.data(), route=routes, script=scripts, action=actions)
    def answer_any_recent_question(self, data, route, action, script):
        self._answer(data.draw(st.sampled_from(self.questions[::-1][:2])), route, action, script)

    @precondition(lambda self: self.waiting())
    @rule(data=st.data(), route=routes, answer=st.sampled_from(BAD_ANSWERS))
    def bad_answer(self, data, route, answer):
        question = data.draw(st.sampled_from(self.waiting()))
        with pytest.raises((ValueError, AlreadyAnswered)):
            self.give(question, "resume" if self.goals[question.thread].refused_input else route, answer)

    @precondition(lambda self: self.waiting())
    @rule(script=scripts, also=st.none())
    def resume_answered(self, script, also):
        due = [question.thread for question in self.waiting() if self.first_answer(question)]
        self.script, endings = script, {name: self.expect_continuation(name) for name in due}
        assert self.surviving(self.loop.resume_answered, lambda: self.loop.resume_answered()).keys() <= {*due, also}
        for name in filter(None, [*due, also]):
            self.stopped(name, self.state_of(name), endings.get(name))

    @precondition(lambda self: self.waiting())
    @rule(name=threads)
    def cancel(self, name):
        question = self.goals[name].question if name in self.goals else None
        answers = bool(question and not self.first_answer(question))
        assert [request.id for request in self.workspace.cancel(name, by="ops")] == ([question.id] if answers else [])
        if question:
            question.first, self.goals[name].cancelled = question.first or {"action": "abort", "by": "ops"}, True

    @precondition(lambda self: self.policy.answer_within and self.waiting())
    @rule(days=st.sampled_from([1, 0.6]), script=st.none() | scripts)
    def time_passes(self, days, script):
        self.clock.skip(days)
        if script:
            self.resume_answered(script, also=None)

    @invariant()
    def the_inbox_lists_what_has_no_answer(self):
        unanswered = {q.id for q in self.waiting() if not q.first and self.now < (q.deadline or float("inf"))}
        assert {request.id for request in self.workspace.inbox.pending()} == unanswered

    @invariant()
    def only_first_answers_are_heard_and_only_once(self):
        states = (self.loop.graph.get_state(thread(name), subgraphs=True) for name in self.goals)
        inner = (next((task.state for task in state.tasks if task.state), state) for state in states)
        texts = [message.text for state in inner for message in state.values.get("messages", [])]
        assert {message: texts.count(message) for message in self.times_heard} == self.times_heard


TestPromises = Loop.TestCase
# Shrinking a failure here takes many minutes, and its steps are printed as they are.
TestPromises.settings = settings(
    max_examples=40, stateful_step_count=15, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)
