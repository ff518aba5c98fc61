"""`agent_replay`: a `replay` that builds the agent from the edited files, runs one case, and judges it."""

from __future__ import annotations

import logging
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import Runnable

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import fence
from judgment_graph._util.validation import criteria_list, goal_text
from judgment_graph.agents import history
from judgment_graph.agents.adapters import AgentLike
from judgment_graph.agents.base import Agent, Attempt, read_output
from judgment_graph.agents.brief import Brief, Part, with_brief, without_brief
from judgment_graph.deciding.enforcement import unread_caveat
from judgment_graph.deciding.feedback import goal_statement
from judgment_graph.judging.case import Case
from judgment_graph.judging.checks import Check, take_snapshots
from judgment_graph.judging.judge import JudgeLike
from judgment_graph.judging.lessons import as_criteria, lesson_in
from judgment_graph.judging.llm_judge import LLMJudge
from judgment_graph.judging.verifier import Verifier
from judgment_graph.llm.messages import to_messages
from judgment_graph.prompts import Prompts
from judgment_graph.refining.replays import StepwiseReplay
from judgment_graph.refining.settings import Replay

_log = logging.getLogger("judgment_graph")


def _run(agent: AgentLike, messages: list[BaseMessage]) -> Steps[object]:
    if isinstance(agent, Runnable):
        return (yield from effects.invoke(agent, {"messages": messages}))
    if not isinstance(agent, Agent):
        return (yield from effects.user_call(agent, {"messages": messages}))
    result = yield from agent.run(Attempt(messages=messages))
    if result.error:
        raise result.cause or RuntimeError(result.error["text"])
    return {**result.state, "messages": result.messages}


def _lessons(case: Mapping[str, Any]) -> list[str]:
    lessons = case.get("lessons") or []
    if not isinstance(lessons, list) or not all(isinstance(text, str) and text.strip() for text in lessons):
        raise ValueError(f'The case {case.get("id")!r} needs a list of texts under "lessons".')
    return lessons


def _with_lessons(messages: list[BaseMessage], lessons: Sequence[str]) -> list[BaseMessage]:
    lines = (f"#{number} {fence('correction', f'Enforced: {text}')}" for number, text in enumerate(lessons, 1))
    brief = Brief([Part(Prompts().render("lessons", lessons="\n".join(lines)))])
    return with_brief(messages, brief, has_system_prompt=True) if lessons else messages


class _AgentReplay(StepwiseReplay):
    def __init__(self, build: Callable[[dict[str, str]], AgentLike], verifier: Verifier) -> None:
        self._build, self._verifier, self._has_warned = build, verifier, False

    def _warn(self, text: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning("%s", text)

    def check(self, case: Mapping[str, Any]) -> Case:
        """Turn a replay case into the `Case` that the agent starts from. Raises `ValueError` if it has no goal."""
        if "goal" not in case:
            raise ValueError(f'The case {case.get("id")!r} needs a "goal" to be judged by.')
        goal, criteria = goal_text(case["goal"]), criteria_list(case.get("criteria"))
        _lessons(case)  # Which refuses bad ones.
        if criteria and self._verifier.judge is None:
            self._warn(f"The case {case.get('id')!r} has criteria, and agent_replay has no judge to read them.")
        # A recorded run opens with the prompt that it had, which would still be in force beside the edited one.
        messages = list(dropwhile(lambda message: message.type == "system", to_messages(case.get("messages"))))
        last = next((message for message in reversed(messages) if message.type != "system"), None)
        background = len(messages) if last is None or last.type == "ai" else 0
        if background or last is None:
            told = goal_statement(Prompts(), "goal", goal, criteria) if case.get("tell_goal") else case["goal"]
            messages.append(HumanMessage(told))
        elif case.get("tell_goal"):
            brief = Brief([Part(goal_statement(Prompts(), "brief", goal, criteria))])
            messages, background = with_brief(messages, brief, has_system_prompt=True), len(messages) - 1
        return Case(goal, criteria=criteria, messages=messages, state={"case": case}, background=background)

    def steps(self, files: dict[str, str], case: Mapping[str, Any]) -> Steps[object]:
        start = self.check(case)
        agent = yield from effects.user_call(self._build, files)
        snapshots = yield from take_snapshots(self._verifier.checks, start)
        start = replace(start, messages=_with_lessons(start.messages, _lessons(case) if case.get("tell_goal") else ()))
        returned, values = read_output((yield from _run(agent, [message.model_copy() for message in start.messages])))
        if values.get("__interrupt__"):
            raise NotImplementedError("The agent stopped to ask a person, and a replay has nobody to ask.")
        messages = [*start.messages, *history.new_in(history.after_attempt(start.messages, returned), start.messages)]
        state = {key: value for key, value in values.items() if key != "messages"} | {"case": case}
        end = replace(start, messages=without_brief(messages), state=state)
        verdict = yield from self._verifier.verify(end, snapshots, as_criteria(_lessons(case), end.criteria))
        read = {lesson_in(item.criterion) for item in verdict.criteria if item.met is not None}
        if not verdict or not (unread := [lesson for lesson in _lessons(case) if lesson not in read]):
            return verdict
        if isinstance(self._verifier.judge, LLMJudge):  # It may well answer if it is asked again.
            return replace(verdict, status="undecided", reason=unread_caveat(unread))
        self._warn(f"The case {case.get('id')!r} passes, though it may break a lesson. {unread_caveat(unread)}")
        return replace(verdict, caveats=[*verdict.caveats, unread_caveat(unread)])


def agent_replay(
    build: Callable[[dict[str, str]], AgentLike], checks: Sequence[Check] | None = None, judge: JudgeLike | None = None
) -> Replay:
    """Make a `replay` that builds the agent from the files, runs it once on a case, and judges the result.

    **It calls the agent's real tools**, so build it on ones that are safe.

    A case has a `goal`, and may have `criteria`, and `messages` to send, less the system messages that they open with.
    The goal is sent only if they do not end with a user's message or a tool's result. With `tell_goal`, it is always
    sent with the criteria and any `lessons`, as a loop tells them. The judge holds the work to those as to enforced
    lessons. Checks and the judge find the whole case in `case.state["case"]`.

    Args:
        build: A function from `{name: text}` to an agent. It is called for every replay.
        checks: Run on the agent's result, as in `goal_loop`.
        judge: Decides whether the case's goal was met, as in `goal_loop`.

    Returns:
        A `replay` for `refinement_graph` or `refinement_gate_node`. Called with the files and a case, it returns a
        `Verdict`.

    Raises:
        TypeError: `build` is not a function, such as when it is the agent itself.
        ValueError: There is no required check and no judge.
    """
    if isinstance(build, Runnable) or not callable(build):
        raise TypeError(f"build is a function from the files to an agent, got {reprlib.repr(build)}.")
    return _AgentReplay(build, Verifier(checks, judge, spot_blockers=False))
