"""A transcript as a list of items: pieces of escaped text, each in a tag that says who wrote it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from judgment_graph._util.text import clip, escape, opening
from judgment_graph.judging.blocks import CALLS, content_of_result, is_result, text_of
from judgment_graph.judging.case import Case
from judgment_graph.judging.verdict import CheckResult
from judgment_graph.llm.messages import origin_of

_TAGS = {"human": "user", "ai": "agent", "system": "system", "tool": "result", "function": "result"}
_FAILURE = re.compile(
    r"""\A\W{0,3}(?i:error|fatal|exception|fail(?:ed|ure)?)\b(?!["']?\s*:\s*(?:null|false|0|""|\[\]))"""
    r"|Traceback \(most recent|\b[1-9]\d* (?:failed|errors?)\b|\bFAILED\b"
    r"|(?i:(?:exit|return)[ _]?(?:code|status))\W{1,4}[1-9]"
)
_GAP = '<gap chars="{}"/>'


@dataclass(slots=True)
class EvidenceItem:
    tag: str
    opening: str
    text: str
    message: int = -1
    """The position of its message in the transcript."""
    tool: str = ""
    failed: bool = False
    background: bool = False
    """It is from before this goal, and so proves nothing about it."""

    def size(self, allowance: int) -> int:
        return len(self.opening) + min(len(self.text), allowance) + len(self.tag) + len("</>\n")

    def render(self, allowance: int) -> str:
        return f"{self.opening}{clip(self.text, allowance, _GAP)}</{self.tag}>\n"


def of_check(result: CheckResult) -> EvidenceItem:
    tag = opening("check", name=result.name, outcome=result.status, optional=None if result.required else "yes")
    return EvidenceItem("check", tag, escape(result.detail.strip()), failed=not result.passed)


def of_work(name: str, text: str) -> EvidenceItem:
    """A piece of the work itself, such as a file or a diff."""
    return EvidenceItem("work", opening("work", name=name), escape(text))


def _said(content: str | list[Any]) -> str:
    """A message's own words. Its calls and their results are items of their own."""
    if isinstance(content, str):
        return text_of(content)
    return text_of([b for b in content if not is_result(b) and not (isinstance(b, Mapping) and b.get("type") in CALLS)])


def _author(message: BaseMessage) -> tuple[str, str]:
    """A message's tag and its opening. The loop and other middleware write in the user's role, and are not the user."""
    tag = _TAGS.get(message.type) or _TAGS.get(message.type.lower().removesuffix("messagechunk"), "other")
    if tag in ("user", "system") and (source := message.additional_kwargs.get("lc_source")):
        if "summarization" in str(source):
            return "agent", '<agent summary="yes">'
        return "other", opening("other", source=source)
    if tag == "user" and origin_of(message) == "feedback":
        tag = "feedback"
    return tag, f"<{tag}>"


def _blocks(message: BaseMessage) -> list[Mapping[str, Any]]:
    return [] if isinstance(message.content, str) else [b for b in message.content if isinstance(b, Mapping)]


def _has_calls(message: AIMessage) -> bool:
    return bool(message.tool_calls or message.invalid_tool_calls)


def _calls(message: AIMessage) -> Iterator[tuple[object, str, object]]:
    listed: list[Mapping[str, Any]] = [*message.tool_calls, *message.invalid_tool_calls]
    ids = {call.get("id") for call in listed}
    for block in _blocks(message):
        if block.get("type") in CALLS and block.get("call_id", block.get("id")) not in ids:
            listed.append(block)
    for call in listed:
        yield call.get("id"), str(call.get("name")), call.get("args", call.get("input", call.get("arguments")))


def _arguments(args: object) -> str:
    if not isinstance(args, str):
        args = json.dumps(args, ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True)
    return escape(args)


@lru_cache(maxsize=1024)
def _call_opening(tool: str) -> str:
    return opening("call", tool=tool)[:-1]


def _result(position: int, content: object, number: int | None, flagged: bool) -> EvidenceItem:
    text = text_of(content)
    tag = "<result" + (f' of="{number}"' if number else "") + (' error="yes">' if flagged else ">")
    failed = flagged or bool(_FAILURE.search(clip(text, 600, "\n")))
    return EvidenceItem("result", tag, text, position, failed=failed)


def of_messages(messages: Sequence[BaseMessage], goal: str = "") -> list[EvidenceItem]:
    """List a transcript's words, calls and results. A long user's message that only repeats `goal` becomes a marker."""
    items: list[EvidenceItem] = []
    numbers: dict[str, int] = {}
    calls = 0
    for position, message in enumerate(messages):
        tag, opened = _author(message)
        if tag == "result":
            number = numbers.get(message.tool_call_id) if isinstance(message, ToolMessage) else None
            items.append(_result(position, message.content, number, getattr(message, "status", "") == "error"))
            continue
        if text := _said(message.content):
            same_as_goal = tag == "user" and len(text) > 100 and text == escape(goal)
            items.append(EvidenceItem(tag, opened, '<gap same-as="goal"/>' if same_as_goal else text, position))
        if isinstance(message.content, str) and not (isinstance(message, AIMessage) and _has_calls(message)):
            continue
        for id, tool, args in _calls(message) if isinstance(message, AIMessage) else ():
            calls += 1
            numbers[str(id)] = calls
            items.append(EvidenceItem("call", f'{_call_opening(tool)} n="{calls}">', _arguments(args), position, tool))
        for block in filter(is_result, _blocks(message)):
            number = numbers.get(str(block.get("tool_use_id", block.get("tool_call_id"))))
            items.append(_result(position, content_of_result(block), number, bool(block.get("is_error"))))
    return items


def of_case(case: Case, goal: str = "") -> list[EvidenceItem]:
    """List a case's transcript, its work and then its check results. `goal` is as for `of_messages`."""
    transcript = of_messages(case.messages, goal)
    for item in transcript:
        item.background = item.message < case.background
    return [*transcript, *starmap(of_work, case.evidence.items()), *map(of_check, case.checks)]
