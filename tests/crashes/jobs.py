"""What a worker does, through the calls that a user has. Each job says what it begins, and what was acknowledged."""

import asyncio
import contextvars
import itertools
import random
import threading
import traceback
from contextlib import suppress
from functools import partial

from judgment_graph import AlreadyAnswered, JudgmentError, Workspace, aresume_answered, resume, resume_answered
from judgment_graph.inbox.notes import ABOUT, noted
from judgment_graph.journal.records import MOST_TAKEOVERS
from judgment_graph.nodes.one_goal import REFUSED
from judgment_graph.workspace import journal_of, questions_of
from tests.crashes import support
from tests.crashes.journal import only, unfinished
from tests.crashes.site import FILES, WAYS
from tests.lessons import FIELDS
from tests.refinery import PROMPT, edit, request
from tests.ways import thread

PHASES = (
    "start",
    "attempt",
    "question",
    "answer",
    "resume",
    "cancel",
    "intrude",
    "hold",
    "pay",
    "capture",
    "draft",
    "fix",
    "gate",
    "apply",
    "rollback",
)
LOOPS = (*WAYS, support.NAME)
ADDITION = "Mind the REFUND policy."
_ACTIONS = ("retry", "retry", "retry", "edit", "accept", "skip", "abort")
_FIX_KINDS = ("prompt_patch", "prompt_patch", "domain_reassessment", "capability_addition")


class Jobs:
    def __init__(self, site):
        self.site, self.workspace, self.journal, self.enter = site, site.workspace, site.journal, site.enter
        self.random, self._numbers = random.Random(f"{site.place.seed} {site.worker}"), itertools.count()

    def _name(self, kind):
        return f"{kind}-{self.site.worker}-{next(self._numbers)}-x"  # None is the start of another.

    def _one_of(self, items):
        """Of the first few, so that workers often meet."""
        return self.random.sample(items[:3], min(len(items), 1))

    def do(self, job, *args):
        try:
            job(*args)
        except Exception as error:
            self.journal.add("error", worker=self.site.worker, text="".join(traceback.format_exception(error)))
        self.enter("between")

    def _first_run(self, id, graph, input):
        self.enter("start" if graph in LOOPS else "gate")
        self.site.graph(graph).invoke(input, thread(id), durability="sync")
        self.journal.add("stopped", id=id)

    def _begin(self, id, graph, input):
        self.site.graph(graph)
        self.journal.add("started", id=id, graph=graph, input=input, worker=self.site.worker)
        self._first_run(id, graph, input)

    def start(self, way=None):
        self._begin(self._name("goal"), way or self.random.choice(WAYS), {"goal": "Write the report."})

    def chat(self):
        self._begin(self._name("chat"), support.NAME, {"messages": [{"role": "user", "content": "Pay me back."}]})

    def _answer_chat(self, asked, action, route):
        if noted(asked, ABOUT):
            return self._answer(asked, action, route)
        answer = support.answer_to(asked, action, by := self._name("person"))
        self.enter("answer" if route == "inbox" else "resume")
        with suppress(AlreadyAnswered):
            if route == "resume":
                resume(self.site.graph(support.NAME), self.workspace, asked.thread_id, answer, request_id=asked.id)
            else:
                self.workspace.inbox.answer(asked.id, **answer)
            self.journal.add("chat answered", id=asked.id, by=by)
        return None

    def answer_chat(self):
        waiting = [asked for asked in self.workspace.inbox.pending() if asked.loop == support.NAME]
        if not waiting:
            self.chat()
        for asked in self._one_of(waiting):
            action = self.random.choice(support.ANSWERS.get(asked.form, ["retry"]))
            self._answer_chat(asked, action, self.random.choice(["inbox", "resume"]))

    def resume_chats(self):
        self.resume([support.NAME])

    def _finish_chats(self, actions):
        """A chat asks about its calls, and only then about its reply."""
        while waiting := [asked for asked in self.workspace.inbox.pending() if asked.loop == support.NAME]:
            for asked in waiting:
                self._answer_chat(asked, actions.get(asked.form), "inbox")
            self.resume_chats()

    def gate(self):
        (folder := self.site.place.folder / self._name("agent")).mkdir()
        for name in FILES:
            (folder / name).write_text(PROMPT)
        self._begin(folder.name, folder.name, request(*(edit(ADDITION, name) for name in FILES)))

    def _is_the_journals(self, begun):
        """Whether a worker will find it. A kill may come before the first step, or hit one takeover after another."""
        goal = journal_of(self.workspace).head(begun["id"])
        return goal is not None and goal.tries < MOST_TAKEOVERS

    def take_over(self, workers):
        """The first runs that these dead workers left. One that got as far as its question belongs to the inbox."""
        for begun in unfinished(self.journal.read(), "started", "stopped"):
            if begun["worker"] not in workers or self._is_the_journals(begun):
                continue
            if not questions_of(self.workspace).on_thread(begun["id"]):
                saved = self.site.graph(begun["graph"]).get_state(thread(begun["id"])).created_at
                self._first_run(begun["id"], begun["graph"], None if saved else begun["input"])

    def _answer(self, asked, action, route):
        if noted(asked, ABOUT):  # Kill after kill has hit one step.
            with suppress(AlreadyAnswered):
                self.workspace.inbox.answer(asked.id, "retry")
            return
        by = self._name("person")
        answer = {"action": action, "by": by, "message": f"Advice of {by}."}
        answer |= {"goal": f"Write another report. {answer.pop('message')}"} if action == "edit" else {}
        graph = self.site.graph(asked.loop) if route == "resume" else None
        self.journal.add("answering", id=asked.id, thread=asked.thread_id, by=by)
        self.enter("answer" if route == "inbox" else "apply" if asked.refinement else "resume")
        with suppress(AlreadyAnswered):
            if graph:
                resume(graph, self.workspace, asked.thread_id, answer, request_id=asked.id)
            else:
                self.workspace.inbox.answer(asked.id, **answer)
            self.journal.add("answered", id=asked.id, by=by, action=action)

    def answer(self, action=None, route=None):
        for asked in self._one_of([asked for asked in self.workspace.inbox.pending() if asked.loop in WAYS]):
            route = route or self.random.choice(["inbox", "inbox", "resume"])
            self._answer(asked, action or self.random.choice(_ACTIONS), route)

    def retry(self):
        self.answer("retry", "inbox")

    def resume(self, names=WAYS):
        for name in names:
            graph = self.site.graph(name)
            self.enter("resume" if name in LOOPS else "apply")
            resume_answered(graph, self.workspace, interrupted=True)

    async def _resume_async(self, way, cancel):
        async def call():
            self.site.batch = self._name("batch")
            self.enter("resume")
            await aresume_answered(graph, self.workspace, max_concurrency=3, interrupted=True)

        def disconnect(thread_id):
            self.enter("cancel")
            self.journal.add("cancelled", batch=self.site.batch)
            events.call_soon_threadsafe(first.cancel)
            assert called_again.wait(60)

        events, called_again = asyncio.get_running_loop(), threading.Event()
        self.site.in_tool = [disconnect] * cancel
        async with self.site.place.async_saver() as saver:
            graph, first = self.site.graph(way).copy({"checkpointer": saver}), asyncio.create_task(call())
            try:
                await first
            except asyncio.CancelledError:
                await call()  # While the tool is still running.
            finally:
                called_again.set()

    def resume_async(self, ways=WAYS, cancel=False):
        try:
            for way in ways:
                asyncio.run(self._resume_async(way, cancel))
        finally:
            self.site.batch, self.site.in_tool = None, []

    def cancel(self, ways=WAYS):
        self.resume_async(ways, cancel=True)

    def _send_new_goal(self, way, thread_id):
        """With a checkpointer of its own, as another process would."""
        self.enter("intrude")
        with self.site.place.saver() as saver:
            try:
                graph = self.site.graph(way).copy({"checkpointer": saver})
                graph.invoke({"goal": "Write another."}, thread(thread_id), durability="sync")
            except JudgmentError as error:
                self.journal.add("intruded", thread=thread_id, refused=REFUSED in str(error))
            else:
                self.journal.add("intruded", thread=thread_id, refused=False)

    def intrude(self, ways=WAYS):
        for way in ways:
            self.site.in_tool = [partial(contextvars.Context().run, self._send_new_goal, way)]
            try:
                self.resume([way])
            finally:
                self.site.in_tool = []

    def _capture(self, domain):
        text = f"Correction {self._name('note')}."
        self.enter("capture")
        entry = self.workspace.ledger.capture(text, domain)
        self.journal.add("captured", id=entry.id, text=text)
        return entry

    def capture(self):
        self._capture("default")

    def draft(self):
        """A draft that is killed is not taken up again. Its corrections must stay."""
        ledger, domain, kind = self.workspace.ledger, self._name("domain"), self.random.choice(_FIX_KINDS)
        (self.site.place.folder / f"{domain}.md").write_text(PROMPT)
        self.enter("draft")
        Workspace.init(self.site.place.location, [domain])
        fields = FIELDS | {"fix_action_type": kind, "capability_subtype": "build"}
        for entry in [self._capture(domain) for _ in range(3)]:
            self.enter("draft")
            ledger.codify(entry.id, **fields)
        [pattern] = ledger.detect(domain)
        fix = ledger.recommend(pattern.id, root=self.site.place.folder, files=[f"{domain}.md"])
        ledger.approve(fix.id, by="ops")
        self.journal.add("approved", id=fix.id, domain=domain, kind=kind)

    def _fix(self, approved):
        self.enter("fix")
        self.workspace.ledger.apply(approved["id"], root=self.site.place.folder, files=[f"{approved['domain']}.md"])
        self.journal.add("fixed", id=approved["id"])

    def fix(self):
        if not unfinished(self.journal.read(), "approved", "fixed"):
            self.draft()
        for approved in self._one_of(unfinished(self.journal.read(), "approved", "fixed")):
            self._fix(approved)

    def _resolve(self, call):
        self.enter("apply")
        with suppress(AlreadyAnswered):
            self.workspace.refinements.resolve(call["run"], call["decision"], call["id"])
            self.journal.add("decided", run=call["run"], by=call["id"], decision=call["decision"])
        self.journal.add("resolved", id=call["id"])

    def decide(self, route=None, decision=None):
        if not self.workspace.refinements.awaiting_approval():
            self.gate()
        route = route or self.random.choice(["store", "store", "inbox", "resume"])
        decision = decision or self.random.choice(["applied"] * 5 + ["rejected"])
        for run in self._one_of(self.workspace.refinements.awaiting_approval()):
            if route == "store":
                call = {"id": self._name("person"), "run": run.id, "decision": decision}
                self.journal.add("resolving", **call)
                self._resolve(call)
            for asked in self.workspace.inbox.pending() if route != "store" else ():
                if asked.loop == run.agent_id:
                    self._answer(asked, "approve" if decision == "applied" else "reject", route)
            self.resume([run.agent_id])

    def _roll_back(self, run_id):
        self.enter("rollback")
        try:
            self.workspace.refinements.rollback(run_id, "ops")
        except ValueError as error:
            if "ops did at" not in str(error):
                raise
        self.journal.add("rolled back", id=run_id)

    def roll_back(self):
        """Of every second run at most, so that applied files are left to look at."""
        applied = [run for run in self.workspace.refinements.recent(None)[::-1][::2] if run.status == "applied"]
        for run in self._one_of([run for run in applied if not run.rollback]):
            self.journal.add("rolling back", id=run.id)
            self._roll_back(run.id)

    def lap_without_replays(self):
        for way, route in zip(WAYS, ("inbox", "resume"), strict=True):
            self.do(self.start, way)
            self.do(self.answer, "retry", route)
        for job in (self.resume, self.capture, self.fix, self.chat):
            self.do(job)
        self.do(self._finish_chats, {"tool_call": "approve", "reply": "reply"})

    def lap(self):
        """Each job once, so that a round has something of every kind however its kills fall."""
        self.lap_without_replays()
        for way, job in itertools.product(WAYS, (self.cancel, self.intrude)):
            self.do(self.start, way)
            for asked in self.workspace.inbox.pending():
                self.do(self._answer, asked, "retry", "inbox")
            self.do(job, [way])
        self.do(self.decide, "store", "applied")
        self.do(self.roll_back)
        self.do(self.decide, "inbox", "applied")

    def work(self, dead, aim):
        """Until it is killed. It favours the jobs that lead to the phase that the kill is aimed at."""
        leading_to = {
            "start": [self.start],
            "attempt": [self.start, self.answer, self.resume, self.resume_async],
            "question": [self.start, self.answer, self.resume, self.resume_async],
            "answer": [self.start, self.answer, self.answer, self.answer_chat],
            "resume": [self.answer, self.resume, self.resume_async, self.answer_chat, self.resume_chats],
            "cancel": [self.start, self.retry, self.cancel],
            "intrude": [self.start, self.retry, self.intrude],
            "hold": [self.chat, self.answer_chat, self.answer_chat, self.resume_chats],
            "pay": [self.answer_chat, self.answer_chat, self.resume_chats],
            "capture": [self.capture],
            "draft": [self.draft],
            "fix": [self.fix],
            "gate": [self.gate],
            "apply": [self.decide],
            "rollback": [self.decide, self.roll_back, self.roll_back],
        }
        self.do(self.take_over, dead)
        while True:
            usual = self.random.random() < 0.3
            self.do(self.random.choice([self.answer, self.answer, self.resume] if usual else leading_to[aim]))

    def _resume_all(self):
        for name in dict.fromkeys(begun["graph"] for begun in only(self.journal.read(), "started")):
            self.do(self.resume, [name])

    def recover(self):
        """All that the docs ask for after a crash, once."""
        events = self.journal.read()
        self.do(self.take_over, {begun["worker"] for begun in only(events, "started")})
        for approved in unfinished(events, "approved", "fixed"):
            self.do(self._fix, approved)
        for call in unfinished(events, "resolving", "resolved"):
            self.do(self._resolve, call)
        for call in unfinished(events, "rolling back", "rolled back"):
            self.do(self._roll_back, call["id"])
        self._resume_all()

    def close_out(self):
        """A question that still waits must be one that can be answered."""
        self.do(self._finish_chats, {"tool_call": "reject", "reply": "skip"})
        for asked in self.workspace.inbox.pending():
            self.do(self._answer, asked, "approve" if asked.refinement else "skip", "inbox")
        self._resume_all()
