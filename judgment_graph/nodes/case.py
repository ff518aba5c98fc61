"""A graph's state as the case that checks and judges are asked about."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from langchain_core.messages import BaseMessage

from judgment_graph._util.text import clip, encodable
from judgment_graph.deciding.judgment import Judgment, for_prompts
from judgment_graph.journal.events import Said
from judgment_graph.judging.case import AttemptCase, Case
from judgment_graph.llm.messages import last_reply, origin_of, to_messages
from judgment_graph.nodes.boundary import own_start
from judgment_graph.nodes.state import KEPT, messages_of
from judgment_graph.nodes.work import RESPONSE, work_in

REPLY_CHARS = 2000


def _other_keys(state: Mapping[str, Any]) -> dict[str, Any]:
    everything = {**(state.get(KEPT) or {}), **state}
    others = {key: value for key, value in everything.items() if key not in ("messages", "goal", "criteria", KEPT)}
    if isinstance(judgment := others.get("judgment"), dict) and judgment.get("verdict") and "run" in judgment:
        others["judgment"] = for_prompts(cast(Judgment, judgment))
    return others


def case_of(state: Mapping[str, Any], goal: str, criteria: list[str]) -> Case:
    """The state as checks and judges see it."""
    return Case(goal, criteria=criteria, messages=messages_of(state), state=_other_keys(state))


def attempt_case(state: Mapping[str, Any], judgment: Judgment) -> Case:
    """The case of the attempt that has just ended, with the work that a judge sees with no set-up."""
    messages = to_messages(messages_of(state))
    background, bounds = own_start(messages, judgment), judgment["run"].get("bounds")
    handed = bounds and bounds.get("handed") and any(origin_of(m) is None for m in messages[background:])
    return (Case if handed else AttemptCase)(
        judgment["goal"],
        criteria=judgment["criteria"],
        messages=messages,
        state=_other_keys(state),
        evidence=work_in(state, judgment),
        background=background,
    )


def _reply(state: Mapping[str, Any], judgment: Judgment, own: Sequence[BaseMessage]) -> tuple[str | None, str]:
    """The id and text of the reply. A structured response has no id, nor has a tool's result that ends the turn."""
    reply = last_reply(own)
    if (reply is None or reply is not own[-1]) and (response := work_in(state, judgment).get(RESPONSE)):
        return None, response
    if own and own[-1].type == "tool" and judgment["verdict"] and (reply is None or vars(reply).get("tool_calls")):
        return None, own[-1].text
    return (reply.id, reply.text) if reply else (None, "")


def reply_of(state: Mapping[str, Any], judgment: Judgment) -> tuple[str | None, str]:
    """This goal's latest reply: its message's id and its shortened text."""
    messages = messages_of(state)
    id, text = _reply(state, judgment, messages[own_start(messages, judgment) :])
    return id, clip(encodable(text), REPLY_CHARS)


def said_in_attempt(state: Mapping[str, Any], judgment: Judgment) -> Said:
    """The last attempt's reply and messages, which are those since the loop last spoke."""
    messages = messages_of(state)
    own = messages[own_start(messages, judgment) :]
    start = next((n for n in range(len(own), 0, -1) if origin_of(own[n - 1])), 0)
    return _reply(state, judgment, own[start:])[1], own[start:]
