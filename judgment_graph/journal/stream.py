"""The listener that writes to LangGraph's custom stream."""

from __future__ import annotations

from judgment_graph._util import current_run
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.deciding.withheld import public_reason, withheld
from judgment_graph.journal.events import AdviceReceived, AnswerReceived, DecisionMade, Event, Listener, VerdictReached

_STREAMED = {
    VerdictReached: ("verdict", ()),
    AdviceReceived: ("advice", ("action", "fallback", "problem")),
    DecisionMade: ("decision", ("action", "status", "reason", "wait")),
    AnswerReceived: ("answer", ("id", "action", "by", "already_answered")),
}


class StreamListener(Listener):
    """Writes to `stream_mode="custom"`. Programs rely on these four events and their fields, and on no others."""

    wants = VerdictReached | AdviceReceived | DecisionMade | AnswerReceived

    def on_event(self, event: Event, judgment: Judgment) -> None:
        name, fields = _STREAMED[type(event)]
        details = {field: getattr(event, field) for field in fields}
        if "held" in judgment["run"]:
            judgment = withheld(judgment)
            stock = {"reason": public_reason(details.get("status", "")), "problem": "It failed.", "by": None}
            details |= {field: text for field, text in stock.items() if details.get(field)}
        details = details or {"verdict": judgment["verdict"]}
        current_run.send(name, name=judgment["name"], attempts=judgment["attempts"], **details)
