"""A held turn's drafts and feedback, which its model and a person see and its thread never does."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from judgment_graph._util import current_run, effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import clip, encodable
from judgment_graph.deciding.judgment import Judgment, changed
from judgment_graph.deciding.withheld import kept_back, withheld
from judgment_graph.errors import StorageError
from judgment_graph.inbox import sealed
from judgment_graph.inbox.answers import GOAL_ACTIONS, Answer
from judgment_graph.inbox.request import Request
from judgment_graph.llm.messages import origin_of
from judgment_graph.workspace import Workspace, now_in, store_of

REPLIED = ("satisfied", "accepted")
"""The endings that have a reply to give."""
SHOWN, EARLIER_CHARS, LAST_CHARS = 10, 4000, 500_000
"""How many drafts a question has, and how much of each. The last may be sent, so a person must see all of it."""
_MOST_IN_MEMORY = 10_000
_IN_MEMORY: dict[str, dict[str, Any]] = {}
"""By key: what belongs to turns that have no workspace or no checkpointer, while their tools run."""
_log = logging.getLogger("judgment_graph")


def _why(judgment: Judgment) -> str:
    """The verdict's reason, with what the checks and the criteria that failed had to add."""
    verdict = judgment["verdict"] or {}
    more = [f"{c['name']}: {c['detail']}" for c in verdict.get("checks", []) if c["status"] != "passed" and c["detail"]]
    more += [f"{c['criterion']} {c['reason']}" for c in verdict.get("criteria", []) if c["met"] is False]
    return "\n".join([judgment["reason"], *(line for line in more if line.strip() not in judgment["reason"])])


@dataclass(frozen=True)
class Drafts:
    """What a held turn has written so far. Each field is what a checkpointer can serialize."""

    asides: Sequence[Sequence[Any]] = ()
    """Each draft, and each thing said about one: the id of the tool call that came next, if any, and its message."""
    judged: Sequence[dict[str, Any]] = ()
    """For a person: each draft's text, and how it was judged."""
    latest: Sequence[BaseMessage] = ()
    """The last draft, as it would be sent. Empty if a tool's result is the reply, and so is in the thread already."""
    response: Any = None
    """Its structured response."""
    is_current: bool = False
    """No tool has been called since it was written."""
    whole: dict[str, BaseMessage] = field(default_factory=dict)
    """By id: tool calls with their reasoning, which a provider wants back for as long as the turn lasts."""

    def with_asides(self, said: Sequence[BaseMessage]) -> Drafts:
        return replace(self, asides=[*self.asides, *([None, message] for message in said)])

    def with_draft(self, draft: Sequence[BaseMessage], response: Any) -> Drafts:
        said = [message for message in draft if message.content or getattr(message, "tool_calls", None)]
        return replace(self.with_asides(said), latest=list(draft), response=response, is_current=True)

    def with_call(self, id: str, whole: BaseMessage | None) -> Drafts:
        """The drafts after the tool call with this message id has gone out, which now marks the asides' place.

        A user's message cannot mark a place, since it may have no id.
        """
        asides = [[before or id, message] for before, message in self.asides] or self.asides
        return replace(self, asides=asides, is_current=False, whole=self.whole | ({id: whole} if whole else {}))

    def with_verdict(self, judgment: Judgment, text: str) -> Drafts:
        turn = judgment["history"][-1]
        earlier = [entry | {"text": clip(entry["text"], EARLIER_CHARS)} for entry in self.judged[1 - SHOWN :]]
        entry = {"attempt": turn["attempt"], "text": clip(encodable(text), LAST_CHARS), "status": turn["status"]}
        return replace(self, judged=[*earlier, entry | {"reason": _why(judgment)}])

    def for_model(self, thread: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The conversation with every aside in its place. One whose place was summarized follows the summary."""
        ids, first = {m.id for m in thread}, next((m.id for m in thread if isinstance(m, AIMessage) and m.id), None)
        before: dict[str | None, list[BaseMessage]] = {}
        for id, message in self.asides:
            before.setdefault(id if id is None or id in ids else first, []).append(message)
        woven: list[BaseMessage] = []
        for message in thread:
            if whole := self.whole.get(message.id or ""):
                message = whole.model_copy(update={"tool_calls": getattr(message, "tool_calls", [])})
            woven += [*before.pop(message.id or "", ()), message]
        return [*woven, *before.get(None, ())]

    def for_judge(self, thread: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The conversation as the user would have it, and what a person has said, which may allow more."""
        return Drafts([aside for aside in self.asides if origin_of(aside[1]) == "person"]).for_model(thread)

    def shown_in(self, request: Request) -> Request:
        """The question with the drafts. One that was written before the last tool call cannot be accepted."""
        is_current = self.is_current and bool(self.judged)
        actions = [name for name in request.actions if is_current or not GOAL_ACTIONS[name].says_met]
        last = clip(self.judged[-1]["text"], EARLIER_CHARS) if self.judged else ""
        return request.model_copy(update={"drafts": list(self.judged), "actions": actions, "last_reply": last})

    def reply_after(self, answer: Answer, question_id: str) -> list[BaseMessage]:
        """What an answer that ends the goal gives the user: a person's words, the last draft, or nothing."""
        action = GOAL_ACTIONS[answer.action]
        if action.replies:
            return [AIMessage(answer.message or "", id=f"judgment-reply-{question_id}")]
        return list(self.latest) if action.says_met else []


class DraftStore:
    """Keeps a held turn's drafts between steps, with the parts of the `judgment` that may quote them."""

    def __init__(self, workspace: Workspace | None) -> None:
        self._workspace = workspace

    def can_wait(self) -> Steps[bool]:
        """Whether a draft can outlast this run, as it must to wait for a person."""
        if self._workspace is None or current_run.checkpointer() is None:
            return False
        store = store_of(self._workspace)
        return store.has_existed or (yield from effects.offload(store.exists))

    def open(self, public: Judgment) -> Steps[tuple[Judgment, Drafts]]:
        """The whole judgment and the drafts. If they are gone, the turn goes on without them."""
        key, saver = public["run"].get("held", ""), current_run.checkpointer()
        kept = _IN_MEMORY.get(key)
        if key and kept is None and saver and self._workspace:
            serialized = yield from effects.offload(sealed.unseal, store_of(self._workspace), key)
            kept = serialized and saver.serde.loads_typed(serialized)
        return (changed(public, **kept["judgment"]), Drafts(**kept["drafts"])) if kept else (public, Drafts())

    def close(self, judgment: Judgment, drafts: Drafts) -> Steps[Judgment]:
        """Put away what a later step needs, and return the judgment that the state may hold."""
        _IN_MEMORY.pop(judgment["run"].get("held", ""), None)
        kept = {"judgment": kept_back(judgment), "drafts": dict(vars(drafts))}
        if "released" in judgment["run"] or (not kept["judgment"] and drafts == Drafts()):
            return changed(withheld(judgment), run={"held": ""})
        key = sealed.new_key()
        if not (yield from self._written(key, kept, must=judgment["status"] != "active")):
            _IN_MEMORY[key] = kept
            if len(_IN_MEMORY) > _MOST_IN_MEMORY:
                for oldest in list(_IN_MEMORY)[:-_MOST_IN_MEMORY]:
                    _IN_MEMORY.pop(oldest, None)
        return changed(withheld(judgment), run={"held": key})

    def _written(self, key: str, kept: dict[str, Any], *, must: bool) -> Steps[bool]:
        if not (yield from self.can_wait()):
            return False
        workspace, saver, thread_id = self._workspace, current_run.checkpointer(), current_run.thread_id()
        assert workspace is not None
        assert saver is not None
        serialized = saver.serde.dumps_typed(kept)
        try:
            yield from effects.offload(
                sealed.seal, store_of(workspace), key, thread_id or "", now_in(workspace), serialized
            )
        except StorageError as error:
            if must:
                raise
            _log.warning("The turn goes on, but its drafts are only in this process: %s", error)
            return False
        return True
