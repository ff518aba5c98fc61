"""A case as bounded, plain JSON, from which it can be judged again when its thread is gone."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, messages_from_dict
from pydantic_core import to_jsonable_python

from judgment_graph._util.text import clip, shares
from judgment_graph.judging.blocks import is_unseen, without_payloads
from judgment_graph.judging.case import AttemptCase, Case
from judgment_graph.judging.verdict import CheckResult

CASE_CHARS, STATE_CHARS = 100_000, 10_000
"""The texts of a case share the first. The second is for each other key of the state, which is kept whole or not."""
FIRST_MESSAGES, LAST_MESSAGES, STATE_KEYS = 20, 380, 10
_SHORT = 200
"""A text up to this long is never cut: it may be a name, a type or an id."""
_MARKS = ("judgment", "lc_source")
"""What tells the loop's or a summarizer's message from a user's."""


def _message(message: BaseMessage) -> dict[str, Any]:
    content = message.content
    data: dict[str, Any] = {
        "content": content if isinstance(content, str) else without_payloads([b for b in content if not is_unseen(b)])
    }
    if marks := {key: message.additional_kwargs[key] for key in _MARKS if key in message.additional_kwargs}:
        data["additional_kwargs"] = marks
    if isinstance(message, AIMessage):
        data |= {key: calls for key in ("tool_calls", "invalid_tool_calls") if (calls := getattr(message, key))}
        return {"type": "ai", "data": data}
    if isinstance(message, ToolMessage):
        return {"type": "tool", "data": data | message.model_dump(include={"tool_call_id", "name", "status"})}
    is_plain = message.type in ("human", "system")
    return {
        "type": message.type if is_plain else "chat",
        "data": data if is_plain else data | {"role": getattr(message, "role", message.type)},
    }


def _plain(value: object) -> Any:
    """Convert to plain JSON. Not with pydantic, which refuses the lone surrogates that a tool's output may have."""
    return json.loads(json.dumps(value, default=str, skipkeys=True), parse_constant=lambda _: None)


def _state(state: Mapping[str, Any]) -> tuple[dict[str, Any], bool]:
    """The keys that are small and plain, and whether that is all of them."""
    theirs = {key: value for key, value in state.items() if key != "judgment" and not key.startswith("_")}
    kept = {}
    for key, value in list(theirs.items())[:STATE_KEYS]:
        try:
            if len(json.dumps(plain := to_jsonable_python(value), allow_nan=False)) <= STATE_CHARS:
                kept[key] = plain
        except (TypeError, ValueError):
            continue
    return kept, len(kept) == len(theirs)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and len(value) > _SHORT:
        yield value


def _cut(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return {key: _cut(item, limit) for key, item in value.items()}
    if isinstance(value, list):
        return [_cut(item, limit) for item in value]
    return clip(value, limit) if isinstance(value, str) else value


def _ends(messages: Sequence[BaseMessage]) -> list[int]:
    return [n for n in range(len(messages)) if n < FIRST_MESSAGES or n >= len(messages) - LAST_MESSAGES]


def _parts(case: Case, messages: Iterable[BaseMessage]) -> Any:
    checks = [asdict(check) | {"diff": ""} for check in case.checks]
    return _plain({"messages": list(map(_message, messages)), "evidence": dict(case.evidence), "checks": checks})


def whole(case: Case) -> list[Any]:
    """All of it as JSON, by which it is known again."""
    pictures = [message.content for message in case.messages if not isinstance(message.content, str)]
    return [
        case.goal,
        case.criteria,
        case.background,
        _parts(case, case.messages),
        _plain([dict(case.state), pictures]),
    ]


def kept(case: Case, redact: Callable[[Any], Any]) -> dict[str, Any]:
    """Convert a case to JSON of a bounded size, cleaned by `redact`.

    Long texts keep both ends, and `is_whole` says that nothing was left out.
    """
    positions, (state, has_all_keys) = _ends(case.messages), _state(case.state)
    plain = _parts(case, (case.messages[n] for n in positions))
    texts = list(_texts(plain))
    limit = max([_SHORT, *shares(texts, CASE_CHARS)])
    is_cut = any(len(text) > limit for text in texts)
    # A secret that the first cut halves is within what the second leaves out.
    parts = _cut(redact(_cut(plain, 2 * limit + 2000)), limit) if is_cut else redact(plain)
    names = redact([clip(name, _SHORT) for name in parts["evidence"]])
    parts["evidence"] = dict(zip(names, parts["evidence"].values(), strict=True))
    for before, after in zip(plain["messages"], parts["messages"], strict=True):  # Whatever a redactor does to these.
        after["type"] = before["type"]
        after["data"] |= {key: before["data"][key] for key in ("status", "additional_kwargs") if key in before["data"]}
    return {
        **redact({"goal": case.goal, "criteria": case.criteria, "state": state}),
        **parts,
        "background": sum(n < case.background for n in positions),
        "is_attempt": isinstance(case, AttemptCase),
        "is_whole": has_all_keys and not is_cut and len(positions) == len(case.messages),
    }


def restored(stored: Mapping[str, Any]) -> Case:
    """Rebuild a case from what `kept` made. Raises `ValueError` for anything else."""
    try:
        return (AttemptCase if stored.get("is_attempt") else Case)(
            stored["goal"],
            messages=messages_from_dict(stored["messages"]),
            checks=tuple(CheckResult(**check) for check in stored.get("checks", ())),
            **{key: stored[key] for key in ("criteria", "state", "evidence", "background") if key in stored},
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"its case cannot be read ({type(error).__name__}: {error})") from error
