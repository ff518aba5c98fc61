"""A plan's steps, one at a time through the loop's own nodes. One that needs a person is parked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage
from langgraph.errors import GraphInterrupt
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from judgment_graph._util import current_run, effects, inside
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import clip
from judgment_graph.deciding import feedback, plans
from judgment_graph.deciding.judgment import Judgment, changed, checks_of, read_judgment, without
from judgment_graph.deciding.plans import Plan, Step
from judgment_graph.inbox.answers import GOAL_ACTIONS
from judgment_graph.inbox.notes import IN_PLAN, TAKEN_UP_AT, with_note
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.journal.events import StepReopened, StepTakenUp, TurnStarted
from judgment_graph.judging.checks import Check, carried_over, run_check, runs_tests, take_snapshots
from judgment_graph.judging.verifier import CheckEnded, for_prompts
from judgment_graph.nodes import plan_questions
from judgment_graph.nodes.approval import apply_answer
from judgment_graph.nodes.case import case_of
from judgment_graph.nodes.interrupts import ReceivedAnswer, ask_human
from judgment_graph.nodes.loop_nodes import LoopNodes
from judgment_graph.nodes.node import Update
from judgment_graph.nodes.options import LoopOptions
from judgment_graph.nodes.plan_questions import Filed, asked_at
from judgment_graph.nodes.repo import accepted, hold_later_steps_to_old_tests, release_old_tests, with_test_notes
from judgment_graph.nodes.state import messages_of
from judgment_graph.nodes.takeover import require_free_thread
from judgment_graph.repo.aside import Aside
from judgment_graph.repo.snapshots import Snapshots
from judgment_graph.workspace import questions_if_active

PLAN, PARKED = "plan", "_parked"
"""The second has, for each step that waits, its `messages` and its `question` as it was filed."""


def for_a_step(state: Mapping[str, Any]) -> dict[str, Any]:
    """The state without the plan, so that no agent or judge learns of the steps to come."""
    return {key: value for key, value in state.items() if key not in (PLAN, PARKED)}


def _in_place_of_history(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [RemoveMessage(REMOVE_ALL_MESSAGES), *messages]


class Planner:
    """What a plan does between its steps' attempts."""

    def __init__(self, steps: Sequence[Step], options: LoopOptions) -> None:
        self.steps, self._options = steps, options
        self._by_id = {step.id: step for step in steps}
        self._has_tests = any(map(runs_tests, [*options.checks, *(check for step in steps for check in step.checks)]))

    def plan_in(self, state: Mapping[str, Any]) -> Plan:
        return plans.read_plan(state[PLAN], self.steps)

    def _checks(self, step: Step, plan: Plan | None) -> list[Check]:
        """A step's checks: its own, then those that finished steps passed, and then the plan's."""
        common, found = self._options.checks, list(step.checks)
        done = {id: plan["steps"][id] for id in plans.having(plan, plans.DONE)} if plan else {}
        for id, judgment in done.items():
            passed = {c["name"] for c in checks_of(judgment) if c["status"] == "passed" and not c.get("protects")}
            best = judgment["best"]
            reply = [AIMessage(best.get("reply", "") if best else "")]
            for check in self._by_id[id].checks:
                is_there = any(check is other or check is other.carried_from for other in (*found, *common))
                if check.required and check.name in passed and not is_there:
                    found.append(carried_over(check, f"step {id}", judgment["goal"], reply))
        waived = plans.waived(plan) if plan else set()
        found = [check for check in found if not (check.carried_from and check.name in waived)]
        return [*found, *(check for check in common if check not in found)]

    def options_for(self, id: str, plan: Plan | None) -> LoopOptions:
        step = self._by_id[id]
        return self._options.with_own(self._checks(step, plan), step.policy)

    def _questions(self) -> Steps[QuestionStore | None]:
        workspace = self._options.workspace
        return (yield from effects.offload(questions_if_active, workspace)) if workspace else None

    def start(self, state: Mapping[str, Any]) -> Steps[Update]:
        """New input begins the plan anew, and withdraws what the last one asked."""
        options, earlier, had_questions = self._options, state.get(PLAN), False
        if position := current_run.position():
            yield from require_free_thread(options, position)
            if questions := (yield from self._questions()):
                had_questions = yield from plan_questions.take_over(options, earlier, questions, position)
        old = yield from options.cancellation.latest()
        plan = plans.begun(self.steps, options.name, old["id"] if old else None)
        if had_questions or (earlier and plans.having(earlier, ["active", "awaiting_human"])):
            yield from options.events.emit(plan["steps"][self.steps[0].id], TurnStarted())
        return {PLAN: plan, PARKED: {}}

    def _begin(self, state: Mapping[str, Any], plan: Plan, step: Step) -> Steps[Update]:
        options = self.options_for(step.id, plan)
        nodes, given = LoopNodes(options), {"goal": step.goal, "criteria": list(step.criteria)}
        nodes.goal.marks = {"step": step.id}
        yield from options.events.emit(plan["steps"][step.id], StepTakenUp(step.id))
        update = yield from nodes.goal.steps(for_a_step(state) | given | {"messages": [], "judgment": None})
        if nodes.context:
            update |= yield from nodes.context.steps(update)
        [message], judgment = update["messages"], with_test_notes(without(update["judgment"], "cancellation"))
        if lines := plans.finished_lines(plan):
            message.content = f"{message.text}\n\n{options.prompts.render('finished', steps=lines)}"
        judgment = changed(judgment, run={"cancellation": plan["cancellation"]} if plan["cancellation"] else {})
        if address := judgment["run"].get("repo"):
            yield from effects.offload(Aside.share, address)
        if len(plans.having(plan, [plans.PENDING])) < len(self.steps):
            judgment = changed(judgment, run={"asks_on_error": True})
        return {
            "judgment": judgment,
            "messages": _in_place_of_history([message]),
            PLAN: plans.with_step(plan, step.id, judgment, is_current=True),
        }

    def _filed(self, state: Mapping[str, Any], plan: Plan) -> Steps[dict[str, Filed]]:
        """The parked steps' questions as the inbox has them, by step. The plan's others are withdrawn."""
        questions, position, filed = (yield from self._questions()), current_run.position(), dict[str, Filed]()
        if questions is None or position is None:
            return filed
        for id in plans.having(plan, ["awaiting_human"]):
            filed[id] = yield from effects.offload(
                plan_questions.file, questions, asked_at(position, state[PARKED][id])
            )
        live = [each.request.id for each in filed.values()]
        yield from effects.offload(plan_questions.withdraw_all_but, questions, self._options.name, position, live)
        return filed

    def _stored_answer(self, state: Mapping[str, Any], plan: Plan, filed: Mapping[str, Filed]) -> Steps[Update | None]:
        """Take up one of these steps whose question has been answered in the inbox, if there is one."""
        if (id := plan_questions.next_answered(filed)) is None:
            return None
        (questions, request, said, _), position = filed[id], current_run.position()
        assert said is not None
        answer = yield from effects.offload(questions.with_secrets, said, request)
        update = yield from self._take_up(state, plan, id, ReceivedAnswer(answer, False, questions, request))
        yield from effects.offload(questions.accept_answer, request.id, answer, position and position.claim)
        return update

    def choose(self, state: Mapping[str, Any]) -> Steps[Update]:
        """Go on with an answered step, or else begin the next that is ready, or else rest."""
        plan = self.plan_in(state)
        if (said := (yield from self._options.cancellation.latest())) and said["id"] != plan["cancellation"]:
            plan |= {"stopped": f"{said.get('by') or 'A person'} cancelled the plan."}
        filed = yield from self._filed(state, plan)
        if update := (yield from self._stored_answer(state, plan, filed)):
            return update
        if step := plans.next_step(plan, self.steps):
            return (yield from self._begin(state, plan, step))
        if self._has_tests and not plans.having(plan, ["awaiting_human"]):
            verified = [plan["steps"][id] for id in plans.having(plan, ["satisfied"])]
            yield from effects.offload(release_old_tests, verified)
        return {PLAN: plans.at_rest(plan, self.steps)}

    def leave(self, state: Mapping[str, Any]) -> Steps[Update]:
        """After a step has stopped. Unless it is done, its changes leave the tree, and its question is filed."""
        plan, judgment = self.plan_in(state), read_judgment(state["judgment"])
        id, question, position = str(plan["current"]), judgment["question"], current_run.position()
        aside = ""
        if judgment["status"] not in plans.DONE and (address := judgment["run"].get("repo")):
            aside = yield from effects.offload(Aside(address, question["id"] if question else "the end").take_out)
        if judgment["status"] == "satisfied" and self._has_tests:
            yield from effects.offload(hold_later_steps_to_old_tests, judgment)
        update: Update = {PLAN: plans.with_step(plan, id, judgment, is_current=False, aside=aside)}
        if question is None or position is None:
            return update
        request = LoopNodes(self.options_for(id, plan)).ask.request(for_a_step(state), judgment, position)
        about = {"path": [*request.path[:-1], "ask"], "reason": f"Step {id}: {request.reason} {aside}".rstrip()}
        request = with_note(request.model_copy(update=about), IN_PLAN, id)
        if questions := (yield from self._questions()):
            yield from effects.offload(plan_questions.file, questions, request)
        parked = {"messages": messages_of(state), "question": request.model_dump(mode="json")}
        return update | {PARKED: state[PARKED] | {id: parked}}

    def wait(self, state: Mapping[str, Any]) -> Steps[Update]:
        """Interrupt with the first question that waits. An answer to any of them ends the wait."""
        plan, position = self.plan_in(state), current_run.position()
        assert position is not None
        first = plans.having(plan, ["awaiting_human"])[0]
        try:  # This comes first, since an answer that the run was resumed with is kept nowhere else.
            reply = yield from ask_human(asked_at(position, state[PARKED][first]), position, self._options.workspace)
        except GraphInterrupt:
            if update := (yield from self._stored_answer(state, plan, (yield from self._filed(state, plan)))):
                return update
            raise
        filed = yield from self._filed(state, plan)
        begun = {id: each for id, each in filed.items() if each.is_begun and id != first}
        if update := (yield from self._stored_answer(state, plan, begun)):  # The inbox keeps the reply for its turn.
            return update
        return (yield from self._take_up(state, plan, first, reply))

    def _with_changes_back(
        self, options: LoopOptions, view: Mapping[str, Any], judgment: Judgment
    ) -> Steps[tuple[Judgment, str | None]]:
        """The step as it starts from the present files, and the prompt that says what became of its changes."""
        address, question = judgment["run"].get("repo"), judgment["question"]
        aside = Aside(address, question["id"]) if address and question else None
        has_moved = bool(aside and (yield from effects.offload(aside.clear_the_way)))
        known = {} if has_moved else judgment["run"]["snapshots"]
        with inside.working_for(options.location):
            new = [check for check in options.checks if check.name not in known]
            snapshots = known | (yield from take_snapshots(new, case_of(view, judgment["goal"], judgment["criteria"])))
        if has_moved:  # What it left changed is now measured by the new snapshots, where a person may allow it.
            yield from effects.offload(accepted, judgment, inherited_too=False)
        judgment = with_test_notes(changed(judgment, run={"snapshots": snapshots, "asks_on_error": True}))
        if aside is None or address is None:
            return judgment, None
        applies = yield from effects.offload(aside.put_back)
        if not has_moved:
            return judgment, None
        yield from effects.offload(Snapshots(address).forget_failures)
        return changed(without(judgment, "set_aside"), best=None), "put_back" if applies else "not_put_back"

    def _broken(
        self, options: LoopOptions, view: Mapping[str, Any], judgment: Judgment, *, has_moved: bool
    ) -> Steps[str]:
        """The checks of finished steps that now fail and that the person did not see fail, as the agent may be told.

        A step may have finished without changing a file, so even on the same files some may be new.
        """
        seen = {check["name"] for check in checks_of(judgment) if check["status"] != "passed" or not has_moved}
        case, results = case_of(view, judgment["goal"], judgment["criteria"]), []
        for check in (check for check in options.checks if check.carried_from and check.name not in seen):
            with inside.working_for(options.location):
                results.append((yield from run_check(check, case, judgment["run"]["snapshots"])))
            yield from options.events.emit(judgment, CheckEnded(results[-1]))
        return "\n".join(
            f"- {each.name}: {clip(each.detail, 1000)}" for each in for_prompts(results) if not each.passed
        )

    def _take_up(self, state: Mapping[str, Any], plan: Plan, id: str, reply: ReceivedAnswer) -> Steps[Update]:
        """Apply the answer to a parked step. If the step goes on or is accepted, its changes are put back first."""
        options, before, messages = self.options_for(id, plan), plan["steps"][id], state[PARKED][id]["messages"]
        if reply.questions:
            taken_up = partial(with_note, name=TAKEN_UP_AT, value=reply.request.checkpoint_id)
            yield from effects.offload(reply.questions.rewrite, reply.request.id, taken_up)
        action, fate, broken = GOAL_ACTIONS[reply.answer.action], None, ""
        view = for_a_step(state) | {"messages": messages}
        if action.says_met or not action.ends:
            yield from options.events.emit(before, StepTakenUp(id))
            before, fate = yield from self._with_changes_back(options, view, before)
        if action.says_met and "repo" in before["run"] and fate != "not_put_back":
            broken = yield from self._broken(options, view, before, has_moved=fate is not None)
            fate = "breaks" if broken else fate
        if fate in ("not_put_back", "breaks") and (action.ends or action.allows):  # What the person took is no more.
            yield from options.events.emit(before, StepReopened(reply.answer.action, collides=not broken))
            reply = replace(reply, answer=replace(reply.answer, action="retry"))
        judgment = yield from apply_answer(options, before, reply, view)
        if judgment["status"] == "active":
            judgment, told = feedback.after_answer(options.prompts, before, judgment, reply.answer)
            if fate and told:
                known = {line for message in messages for line in message.text.splitlines()}
                news = "\n".join(line for line in plans.finished_lines(plan).splitlines() if line not in known)
                finished = news and options.prompts.render("finished", steps=news)
                became = options.prompts.render(fate, checks=broken)
                told[0].content = f"{told[0].text}\n\n{became}\n\n{finished}".strip()
            messages = [*messages, *told]
        is_current = judgment["status"] == "active"
        parked = {other: kept for other, kept in state[PARKED].items() if other != id}
        plan = plans.with_step(plan, id, judgment, is_current=is_current)
        return {"judgment": judgment, "messages": _in_place_of_history(messages), PLAN: plan, PARKED: parked}
