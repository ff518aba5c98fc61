"""The brief: the lessons, the goal and people's words, kept before the model and out of the stored conversation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from judgment_graph._util.text import clip
from judgment_graph.deciding import feedback
from judgment_graph.deciding.judgment import Judgment, changed
from judgment_graph.llm.messages import origin_of
from judgment_graph.prompts import Prompts

BRIEF_ID = "judgment-brief"
SAID, SAID_CHARS = 10, 2000
"""How many answers' messages a goal keeps for restating, and how much of each."""
_OPEN, _CLOSE = "\n\n<standing_instructions>\n", "\n</standing_instructions>"
_ADDED_TO = "judgment_brief"
_HEAD_CHARS = 40


class Part(NamedTuple):
    text: str
    message_id: str | None = None
    """The message that says this already, for as long as the model is sent it."""


@dataclass(frozen=True)
class Brief:
    """What the model must have before it, whatever becomes of the conversation."""

    parts: Sequence[Part] = ()

    def missing_from(self, messages: Sequence[BaseMessage]) -> str:
        """The text that these messages lack. A part is known by how it begins, since a filter may have changed it."""
        ids = {message.id for message in messages if message.id}
        told = "".join(m.text for m in messages if m.type == "system" or m.id == BRIEF_ID or _was_added_to(m))
        return "\n\n".join(
            part.text for part in self.parts if part.message_id not in ids and part.text[:_HEAD_CHARS] not in told
        )


def brief_of(prompts: Prompts, judgment: Judgment) -> Brief:
    """A goal's brief."""
    run, lessons = judgment["run"], (judgment["context"] or {}).get("text")
    said = [
        Part(f"Message {number} from the person you work for:\n{text}", id)
        for number, (id, text) in enumerate(run.get("said", []), 1)
    ]
    prompt = "standing" if "standing" in run else "brief"
    goal = Part(feedback.goal_statement(prompts, prompt, judgment["goal"], judgment["criteria"]), run["goal_message"])
    return Brief([*([Part(lessons)] if lessons else []), goal, *said])


def with_said(judgment: Judgment, messages: Sequence[BaseMessage]) -> Judgment:
    """Keep a person's words that end the conversation, since a summarizer may soon remove their message."""
    said = judgment["run"].get("said", [])
    if not messages or origin_of(last := messages[-1]) != "person" or any(id == last.id for id, _ in said):
        return judgment
    return changed(judgment, run={"said": [*said, [last.id, clip(last.text, SAID_CHARS)]][-SAID:]})


def _was_added_to(message: BaseMessage) -> bool:
    return _ADDED_TO in message.additional_kwargs


def _add_to(message: BaseMessage, text: str) -> None:
    old, marks = message.content, message.additional_kwargs
    text = f"{_OPEN}{text.replace(_OPEN, ' ')}{_CLOSE}"
    message.content = old + text if isinstance(old, str) else [*old, {"type": "text", "text": text}]
    message.additional_kwargs = {**marks, _ADDED_TO: marks.get(_ADDED_TO, 0) + 1}


def _as_it_was(message: BaseMessage) -> BaseMessage:
    marks, content = dict(message.additional_kwargs), message.content
    additions = marks.pop(_ADDED_TO)
    content = content.rsplit(_OPEN, additions)[0] if isinstance(content, str) else content[:-additions]
    return message.model_copy(update={"content": content, "additional_kwargs": marks})


def lent(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The conversation, with copies of the messages that the brief may be added to."""
    return [message.model_copy() if message.type in ("human", "system") else message for message in messages]


def with_brief(messages: Sequence[BaseMessage], brief: Brief, *, has_system_prompt: bool) -> list[BaseMessage]:
    """The conversation as an agent is given it, with at most one system message, since some servers refuse more.

    An agent with a system prompt of its own finds the brief in the user's message that opened the goal. That place
    is the same at every attempt, so a provider's cache keeps working.
    """
    given = lent(messages)
    if not (text := brief.missing_from(given)):
        return given
    leading = next((n for n, message in enumerate(given) if message.type != "system"), len(given))
    users = [message for message in given if message.type == "human"]
    if has_system_prompt and users:
        _add_to(next((m for m in reversed(users) if origin_of(m) in (None, "goal")), users[-1]), text)
    elif leading:
        _add_to(given[leading - 1], text)
    else:
        given.insert(0, SystemMessage(text, id=BRIEF_ID))
    return given


def without_brief(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """What an agent returned, less what was added for its model."""
    return [_as_it_was(m) if _was_added_to(m) else m for m in messages if m.id != BRIEF_ID]


def restore(brief: Brief, sent: Sequence[BaseMessage]) -> None:
    """Mend the messages of a model call that is about to be made: put back what was cut, and leave one system message.

    Only now can we see what an agent's own code has made of the conversation. A callback cannot change which
    messages are sent, so this changes the messages themselves, which are `lent` copies.
    """
    systems = [message for message in sent if message.type == "system"]
    if len(systems) > 1 and (ours := systems[-1]).id == BRIEF_ID:
        object.__setattr__(ours, "__class__", HumanMessage)
        ours.type = "human"
    carriers = [message for message in sent if message.type == "human"] or systems
    if carriers and (text := brief.missing_from(sent)):
        # Of a message with media, LangChain shows a callback only a copy.
        _add_to(next((m for m in reversed(carriers) if isinstance(m.content, str)), carriers[-1]), text)
