"""The interrupt as clients see it: LangChain's review request, and the schema of an answer."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, RootModel, model_validator

from judgment_graph.inbox.answers import DECISIONS, read_answer
from judgment_graph.inbox.display import as_text
from judgment_graph.inbox.request import Request

ACTION_NAME = "review_goal"
_CHANGING_FIELDS = {"created", "status", "answer", "answered_at", "checkpoint_id"}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class GoalArgs(_Strict):
    goal: str | None = None
    criteria: list[str] | None = None


class Action(GoalArgs):
    action: Literal["retry", "edit", "accept", "skip", "abort"]
    message: str | None = None
    by: str | None = None


class EditedAction(_Strict):
    name: str = ACTION_NAME
    args: GoalArgs


class Decision(_Strict):
    type: Literal["respond", "edit", "approve", "reject"]
    message: str | None = None
    edited_action: EditedAction | None = None


class Decisions(_Strict):
    decisions: list[Decision] = Field(min_length=1, max_length=1)


class EscalationAnswer(RootModel[Action | Decisions]):
    """An action, or one LangChain decision."""

    @model_validator(mode="before")
    @classmethod
    def _every_rule(cls, value: object) -> object:
        # LangGraph stores an answer that passes the schema, so a rule checked later would poison the thread.
        return read_answer(value).to_json()


def interrupt_value(request: Request) -> dict[str, Any]:
    text = as_text(request)
    # Chat UIs draw the description as Markdown, and the agent wrote parts of it.
    ticks = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    guide = "Respond to retry with your message, edit the goal, approve to accept the work, or reject to abort."
    return {
        "action_requests": [
            {
                "name": ACTION_NAME,
                "args": {"goal": request.goal, "criteria": request.criteria},
                "description": f"{ticks}text\n{text}\n{ticks}\n\n{guide}",
            }
        ],
        "review_configs": [{"action_name": ACTION_NAME, "allowed_decisions": list(DECISIONS)}],
        "question": request.model_dump(mode="json", exclude=_CHANGING_FIELDS),
    }


def question_in(value: object) -> dict[str, Any] | None:
    """Our question, if that is what an interrupt's value is."""
    question = value.get("question") if isinstance(value, dict) and "action_requests" in value else None
    return question if isinstance(question, dict) and "id" in question else None
