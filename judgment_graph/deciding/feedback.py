"""What the agent is told: its goal, and why it must go on."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage

from judgment_graph._util.text import count, escape, fence, one_line
from judgment_graph.deciding.judgment import Judgment, changed, for_prompts, passing, spent
from judgment_graph.deciding.policy import Decision, Policy
from judgment_graph.inbox.answers import GOAL_ACTIONS, Answer
from judgment_graph.llm.messages import Origin, our_message
from judgment_graph.prompts import Prompts


def _message(origin: Origin, text: str) -> BaseMessage:
    return our_message(origin, text, str(uuid.uuid4()))


def goal_statement(prompts: Prompts, prompt: str, goal: str, criteria: Sequence[str]) -> str:
    items = "\n".join(f"{number}. {text}" for number, text in enumerate(criteria, 1))
    return prompts.render(prompt, goal=goal, criteria=prompts.render("criteria", items=items) if items else "")


def goal_message(prompts: Prompts, judgment: Judgment, prompt: str = "goal") -> BaseMessage:
    return _message("goal", goal_statement(prompts, prompt, judgment["goal"], judgment["criteria"]))


def _findings(judgment: Judgment) -> Iterator[str]:
    """What went wrong. The failures of a judge or a check are not the agent's, and stay out."""
    if error := judgment["run"]["error"]:
        yield fence("error", error["text"])
    verdict = for_prompts(judgment)["verdict"]
    if verdict is None or verdict["status"] in ("met", "error", "undecided"):
        return
    checks = [check for check in verdict["checks"] if check["status"] not in ("passed", "error")]
    for check in checks:
        optional = None if check["required"] else "yes"
        yield fence("check", check["detail"], name=check["name"], outcome=check["status"], optional=optional)
    for item in verdict["criteria"]:
        if item["met"] is False:
            yield fence("criterion", f"{one_line(item['criterion'], 300)} Not met. {item['reason']}".strip())
    settled_by_checks = verdict["status"] == "unmet" and any(check["required"] for check in checks)
    if not settled_by_checks and (reason := verdict["reason"] or " ".join(verdict["deny_evidence"])):
        yield fence("reason", reason)


def findings(judgment: Judgment) -> str:
    return "\n".join(_findings(judgment))


def set_aside(prompts: Prompts, judgment: Judgment, tried: str, still_wrong: str) -> str:
    """The words for an attempt that was undone. `tried` is its diff from the best."""
    best = judgment["best"] and judgment["best"]["attempt"]
    return prompts.render("set_aside", best=best, tried=fence("diff", tried), findings=still_wrong)


def _feedback(
    prompts: Prompts, prompt: str, judgment: Judgment, budget: list[str], hints: Sequence[str] = ()
) -> BaseMessage:
    passed = escape("; ".join(one_line(name, 100) for name in passing(for_prompts(judgment))[0]))
    if "held" in judgment["run"]:  # The other prompts ask for what is missing, and a reply must come whole.
        prompt = "rewrite"
    body = prompts.render(prompt, findings=findings(judgment), passed=passed)
    if undone := judgment["run"].get("set_aside"):
        body += f"\n\n{undone}"
    if hints:
        body += "\n\n" + prompts.render("advice", hints="\n".join(f"- {escape(hint)}" for hint in hints))
    return _message("feedback", prompts.render("feedback", body=body, budget=f"Budget left: {', '.join(budget)}."))


def after_decision(prompts: Prompts, policy: Policy, judgment: Judgment, decision: Decision) -> list[BaseMessage]:
    """What the agent is told before its next attempt: what went wrong, and how much budget is left."""
    attempts, tokens, seconds = spent(judgment)
    budget = [f"{policy.max_attempts - attempts} of {count(policy.max_attempts, 'attempt')}"]
    if policy.max_tokens is not None:
        budget.append(count(policy.max_tokens - tokens, "token"))
    if policy.max_seconds is not None:
        budget.append(count(int(policy.max_seconds - seconds - decision.wait), "second"))
    waiting = judgment["history"][-1]["status"] == "waiting"
    partly = decision.action == "completion" and passing(for_prompts(judgment))[0]
    prompt = "recover" if judgment["run"]["error"] else "waiting" if waiting else "completion" if partly else "retry"
    first, recheck = _feedback(prompts, prompt, judgment, budget, decision.hints), judgment["run"].get("recheck")
    return [first, _message("person", said)] if recheck and (said := recheck["message"]) else [first]


def after_answer(
    prompts: Prompts, before: Judgment, after: Judgment, answer: Answer
) -> tuple[Judgment, list[BaseMessage]]:
    """What the agent is told when an answer reopens its goal, and `after` with a note of any new goal message.

    A person's words get a message of their own, so that no tool's output shares their authority.
    """
    if "recheck" in after["run"]:
        asked = prompts.render("feedback", body=prompts.render("recheck"), budget="")
        return after, [_message("feedback", asked)] if after["run"].get("own_agent") else []
    if GOAL_ACTIONS[answer.action].edits:
        first = goal_message(prompts, after, "edited")
        after = changed(after, run={"goal_message": first.id})
    else:
        assert before["question"] is not None
        attempts = before["question"]["max_attempts"]
        first = _feedback(prompts, "reopened", before, [f"{attempts} of {count(attempts, 'attempt')}"])
    return after, [first, _message("person", answer.message)] if answer.message else [first]
