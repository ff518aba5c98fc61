"""Held replies and judged calls under arbitrary models, judges, answers, messages and crashes. The model is scripted.

1. No draft is seen unless it was verified or accepted.  2. No call runs unless it was met or approved.
3. An approved call runs at most once.  4. The user's every message stays, and a turn that ends has one reply.
"""

import itertools
import re
import tempfile

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from langchain.agents.middleware import before_model, wrap_tool_call
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from judgment_graph import Verdict, Workspace
from judgment_graph.middleware import ToolApprovalMiddleware
from tests.chat import Chat, calls, says
from tests.graphs.test_promises import Crash, opinion
from tests.middleware.test_held import FALLBACK, held
from tests.ways import HttpError, quick, thread

MODES = ["updates", "messages", "custom"]
opinions = st.sampled_from([True, True, False, False, None, None, "blocked", "raises"])
steps = st.one_of(
    st.tuples(st.just("draft"), opinions),
    st.tuples(st.just("calls"), st.lists(opinions, min_size=1, max_size=3)),
    st.just(("fails", None)),
)
scripts = st.tuples(st.lists(steps, max_size=4), opinions).map(lambda both: [*both[0], ("draft", both[1])])
crashes = st.sampled_from([None, None, None, "model", "before a tool", "after a tool"])


class Support(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.saver, self.numbers = tempfile.TemporaryDirectory(), InMemorySaver(), itertools.count(1)
        self.opinions, self.heard, self.paid, self.approved, self.may_be_seen = {}, set(), [], set(), set()
        self.seen, self.sent, self.crash = [], [], None

    def teardown(self):
        self.folder.cleanup()

    @initialize(mode=st.sampled_from(["sync", "async"]), attempts=st.integers(1, 3), script=scripts)
    def build(self, mode, attempts, script):
        self.mode, self.policy = mode, quick(max_attempts=attempts)
        self.restart()
        self.write(script, None)

    def restart(self):
        def refund(number: int) -> str:
            """Pay money back."""
            self.paid.append(number)
            return "Paid."

        def around(request, handler):
            self.maybe_crash("before a tool")
            result = handler(request)
            self.maybe_crash("after a tool")
            return result

        self.workspace = Workspace.init(self.folder.name)
        dying = [before_model(name="Dying")(lambda state, runtime: self.maybe_crash("model"))]
        dying += [wrap_tool_call(around)] if self.mode == "sync" else []
        ours = [
            held(self.judge_reply, workspace=self.workspace, policy=self.policy),
            ToolApprovalMiddleware({"refund": self.judge_call}),
        ]
        self.chat = Chat([self.think], [*dying, *ours], self.mode, [refund], self.saver)

    def maybe_crash(self, where):
        if self.crash == where:
            self.crash = None
            raise Crash

    def numbered(self, said):
        self.opinions[number := next(self.numbers)] = said
        return number

    def think(self, messages):
        kind, said = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        if kind == "calls":
            return calls(
                *(("refund", {"number": self.numbered(each)}) for each in said), text=f"<{self.numbered(False)}>"
            )
        return HttpError(503) if kind == "fails" else f"<{self.numbered(said)}>"

    def judge_reply(self, case):
        number = int((text := case.messages[-1].text).strip("<>"))
        self.may_be_seen |= {number} if self.opinions[number] is True else set()
        return Verdict("unmet", f"It says {text}") if self.opinions[number] is False else opinion(self.opinions[number])

    def judge_call(self, case):
        """It lets a call through if it is asked a second time, which it must never be."""
        number = case.state["tool_call"]["args"]["number"]
        was_asked, self.heard = number in self.heard, self.heard | {number}
        return was_asked or opinion(self.opinions[number])

    def surviving(self, call, recovery):
        try:
            self.seen.append(call())
        except Crash:
            self.restart()
            self.seen.append(recovery())
        self.crash = None

    @rule(script=scripts, crash=crashes)
    def write(self, script, crash):
        self.script, self.crash = script, crash
        self.sent.append(f"Message {len(self.sent)}")
        self.surviving(lambda: self.chat.stream(says(self.sent[-1]), MODES), lambda: self.chat.stream(None, MODES))

    @precondition(lambda self: self.workspace.inbox.pending())
    @rule(
        data=st.data(), route=st.sampled_from(["inbox", "worker", "worker", "command"]), script=scripts, crash=crashes
    )
    def answer(self, data, route, script, crash):
        asked = data.draw(st.sampled_from(self.workspace.inbox.pending()))
        answer = {"action": (action := data.draw(st.sampled_from(asked.actions))), "message": "From a person."}
        if action == "edit":
            answer |= {"args": {"number": self.numbered(None)}} if asked.tool_call else {"goal": "Be brief."}
        if asked.tool_call and action != "reject":
            self.approved.add(answer.get("args", asked.tool_call["args"])["number"])
        self.may_be_seen |= {int(asked.drafts[-1]["text"].strip("<>"))} if action == "accept" else set()
        if route == "command":
            waiting = self.chat.graph.get_state(thread()).interrupts
            [id] = [item.id for item in waiting if item.value["question"]["id"] == asked.id]
            self.script, self.crash = script, crash
            self.surviving(
                lambda: self.chat.stream(Command(resume={id: answer}), MODES), lambda: self.chat.stream(None, MODES)
            )
        else:
            self.workspace.inbox.answer(asked.id, **answer)
            if route == "worker":
                self.go_on(script, crash)

    @rule(script=scripts, crash=crashes)
    def go_on(self, script, crash):
        self.script, self.crash = script, crash
        self.surviving(*[lambda: self.chat.resume_answered(self.workspace)] * 2)

    @precondition(lambda self: self.workspace.inbox.pending())
    @rule(script=scripts)
    def cancel(self, script):
        paid = len(self.paid)
        self.workspace.cancel("t1")
        self.go_on(script, None)
        assert (len(self.paid), self.chat.state["messages"][-1].text) == (paid, FALLBACK)

    @invariant()
    def no_draft_is_seen_unless_verified_or_accepted(self):
        assert set(map(int, re.findall(r"<(\d+)>", repr([self.seen, self.chat.state])))) <= self.may_be_seen
        self.seen.clear()

    @invariant()
    def a_call_runs_only_if_met_or_approved_and_then_once(self):
        assert [
            n for n in self.paid if self.opinions[n] is not True and (n not in self.approved or self.paid.count(n) > 1)
        ] == []

    @invariant()
    def the_thread_has_each_message_each_calls_result_and_one_reply_for_a_turn(self):
        state = self.chat.graph.get_state(thread())
        messages = state.values["messages"]
        assert [message.text for message in messages if message.type == "human"] == self.sent
        shape = "".join(m.type[0] if m.type != "ai" else "c" if m.tool_calls else "a" for m in messages)
        assert re.fullmatch(r"(h(ct+)*a?)*" + (r"(ct*)?" if state.next else r"(?<=a)"), shape)


TestPromises = Support.TestCase
TestPromises.settings = settings(
    max_examples=20, stateful_step_count=8, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)
