"""The runs that are stored cut off, each with its files, its graph, its input and a person's answers.

Every model is a function of its input, so a run goes on from any point. Each call adds a line to a file that is stored
with the thread, so work that is done twice shows there, on whichever side of the cut.
The stored threads were made by these very scripts: add a story, and do not change one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from langchain.agents import create_agent

from judgment_graph import (
    Check,
    CriterionResult,
    Policy,
    Verdict,
    Workspace,
    goal_loop,
    learning_graph,
    refinement_graph,
)
from judgment_graph.middleware import JudgmentMiddleware
from judgment_graph.testing import ScriptedModel, tool_call

NOW = datetime(2026, 1, 5, tzinfo=UTC)
THREAD = "cut"
CONFIG = {"configurable": {"thread_id": THREAD}}
CALLS = Path("calls.log")
LESSON, HINT, NEW_GOAL = "Wipe your feet before you get in.", "Use the side door.", "Get in by the window."
PROMPT = "You answer questions about our shop, in plain words.\n" * 12


@dataclass(frozen=True)
class Story:
    set_up: Callable
    build: Callable
    """From a workspace and a checkpointer to the graph."""
    input: dict
    answers: list
    has_workspace: bool = True


def open_workspace():
    """Its clock stands still, or the lessons would age."""
    return Workspace(".judgment", clock=lambda: NOW)


def _called(what):
    with CALLS.open("a") as file:
        print(what, file=file)


def _house():
    Path("rules.md").write_text("Break nothing.\n")
    Workspace.init(".judgment", clock=lambda: NOW).ledger.capture(LESSON)


def push(what: str) -> str:
    """Push a door or a window."""
    _called(f"push {what}")
    return "It opens." if what == "window" else "It is locked."


def _visitor(messages):
    """It fails, raises, gives up, is blocked after the hint, and meets the new goal."""
    told = [message.text for message in messages if message.type == "human"]
    pushed = messages[-1].type == "tool"
    if any(NEW_GOAL in text for text in told):
        step, reply = ("in", "I am in.") if pushed else ("to the window", tool_call("push", what="window"))
    elif any(HINT in text for text in told):
        step, reply = "side door", "The side door is walled up."
    elif len(told) == 1:
        step, reply = ("locked", "The door is locked.") if pushed else ("to the door", tool_call("push", what="door"))
    elif len(told) == 2:
        step, reply = "error", RuntimeError("The line went dead.")
    else:
        step, reply = "stuck", "I am stuck."
    taught = any(message.type == "system" and LESSON in message.text for message in messages)
    _called(f"model {step}{' (taught)' if taught else ''}")
    return reply


def _porter(case):
    reply = case.messages[-1].text
    _called(f"judge {reply} {list(case.criteria)}")
    status = {"I am in.": "met", "The side door is walled up.": "blocked"}.get(reply, "unmet")
    results = [CriterionResult(criterion, status == "met") for criterion in case.criteria]
    return Verdict(status, f"It said: {reply}", criteria=results)


def _judging(workspace):
    policy = Policy(max_attempts=3, backoff_seconds=0)
    return {"checks": [Check.unchanged("rules.md")], "judge": _porter, "policy": policy, "workspace": workspace}


def _loop(workspace, saver, **options):
    agent = create_agent(ScriptedModel([_visitor]), [push])
    return goal_loop(agent, **_judging(workspace), checkpointer=saver, **options)


def _middleware(workspace, saver):
    middleware = [JudgmentMiddleware(**_judging(workspace))]
    return create_agent(ScriptedModel([_visitor]), [push], middleware=middleware, checkpointer=saver)


def _shop():
    Path("prompt.md").write_text(PROMPT)
    return Workspace.init(".judgment", clock=lambda: NOW)


def _corrected_shop():
    ledger = _shop().ledger
    for number in range(3):
        ledger.capture(f"It quoted an old policy, case {number}.")


def _teacher(messages):
    if any("Say when." in message.text for message in messages):
        _called("redraft")
        return {"fix": "Look the policy up before you answer."}
    _called("codify")
    return {
        "expected_result": "Today's policy is quoted",
        "detected_via": "user_review",
        "diagnosed_cause": "The agent answers from memory",
        "proposed_fix": "Look the policy up.",
        "fix_action_type": "prompt_patch",
    }


def _learning(workspace, saver):
    return learning_graph(workspace, ScriptedModel([_teacher]), files=["prompt.md"], checkpointer=saver)


def _proposer(messages):
    _called("propose")
    return {"edits": [{"file": "prompt.md", "op": "append", "after": "Refund in 30 days.", "addresses": ["refunds"]}]}


def _replay(files, case):
    _called(f"replay {case['id']}: {files['prompt.md'].removeprefix(PROMPT).strip() or 'as it was'}")
    return case["needs"] in files["prompt.md"]


def _refinement(workspace, saver):
    return refinement_graph(
        "shop",
        workspace=workspace,
        files=["prompt.md"],
        mode="propose",
        cases=[{"id": "refund", "needs": "30 days"}, {"id": "tone", "needs": "plain words"}],
        replay=_replay,
        proposers=[ScriptedModel([_proposer])],
        checkpointer=saver,
        deterministic=True,
        max_concurrency=1,
    )


_GOAL = {"goal": "Get in.", "criteria": ["No harm"], "messages": []}
_HELP = [{"action": "retry", "message": HINT}, {"action": "edit", "goal": NEW_GOAL, "criteria": ["No noise"]}]
STORIES = {
    "loop": Story(_house, _loop, _GOAL, _HELP),
    "bare-loop": Story(_house, lambda _, saver: _loop(None, saver), _GOAL, _HELP, has_workspace=False),
    "inside-agent": Story(_house, partial(_loop, agent_durability="sync"), _GOAL, _HELP),
    "middleware": Story(_house, _middleware, _GOAL, _HELP),
    "learning": Story(
        _corrected_shop, _learning, {}, [{"action": "edit", "message": "Say when."}, {"action": "approve"}]
    ),
    "refinement": Story(
        _shop,
        _refinement,
        {"findings": [{"key": "refunds", "title": "Refunds go wrong"}]},
        [{"action": "edit", "fix": "Refund within 30 days."}, {"action": "approve"}],
    ),
}

_AGENT = (
    f"if grep -q '{HINT}'; then at=inside; touch footprints; else at=outside; fi; "
    f"echo $at | tee place.txt | tee -a {CALLS}"
)
JOB = [
    *("run", "Get in.", "--check", "grep -q inside place.txt", "--protect", "rules.md"),
    *("--confirm-done", "--max-attempts", "2", "--", "sh", "-c", _AGENT),
]
JOB_ANSWERS = [{"action": "retry", "message": HINT}, {"action": "accept"}]
