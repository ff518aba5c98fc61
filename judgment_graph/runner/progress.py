"""What a run shows while it works, on standard error. A terminal also gets a spinner and the command's latest line."""

from __future__ import annotations

import shlex
import time
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from judgment_graph._util.text import one_line, printable
from judgment_graph.deciding.judgment import Judgment
from judgment_graph.inbox.display import as_dollars
from judgment_graph.journal.events import (
    AttemptUndone,
    CommandEnded,
    CommandOutput,
    CommandStarted,
    DecisionMade,
    Event,
    Listener,
    StepReopened,
    StepTakenUp,
    ToolUsed,
)
from judgment_graph.journal.wording import local
from judgment_graph.judging.verifier import CheckEnded, CheckStarted, JudgeEnded, JudgeStarted

_STYLES = {"passed": "green", "met": "green", "failed": "red", "unmet": "red"}
_DETAIL_LINES = 6


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The run matters more than whoever was watching it."""
        self.quiet = True


class Progress(Listener):
    """Shows a goal's events. Close it when the goal stops, or an interrupted step would leave its spinner on."""

    def __init__(self) -> None:
        self._console = _Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._spinner, self._began = self._console.status(""), 0.0

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style)

    def close(self) -> None:
        self._spinner.stop()

    def _spin(self, what: str) -> None:
        if self._console.is_terminal:
            self._spinner.update(Text(one_line(what, 70)))
            self._spinner.start()

    def _result(self, name: str, status: str, detail: str) -> None:
        self.close()
        self._console.print(Text.assemble(f"  {one_line(name, 100)}: ", (status, _STYLES.get(status, "yellow"))))
        if status != "passed":
            for line in [line for line in detail.splitlines() if line.strip()][-_DETAIL_LINES:]:
                self.say(f"    | {one_line(line, 200)}", "dim")

    def on_event(self, event: Event, judgment: Judgment) -> None:
        match event:
            case CommandStarted(command):
                self.say(f"\nAttempt {judgment['attempts'] + 1}\n$ {one_line(shlex.join(command), 200)}", "bold")
                self._began = time.monotonic()
                self._spin("Working")
            case CommandOutput(chunk) if lines := chunk[-2000:].decode("utf-8", "replace").strip().splitlines():
                self._spinner.update(Text(one_line(lines[-1], max(self._console.width - 4, 20)), "dim"))
            case CommandEnded(code, detail):
                self.close()
                self.say(f"  ran for {time.monotonic() - self._began:.1f} s", "dim")
                if code != 0:
                    self._result("agent", "failed" if code is None else f"exited with {code}", detail)
            case ToolUsed(title, status):
                self.say(f"  {one_line(title, 160)}: {status}", "dim" if status == "completed" else "yellow")
            case StepTakenUp(id):
                self.say(f"\nStep {one_line(id, 100)}: {one_line(judgment['goal'], 200)}", "bold cyan")
            case StepReopened(action, collides):
                why = "collide with those of a finished step" if collides else "break a finished step's checks"
                self.say(f"  its changes now {why}, so `{action}` counts as `retry`", "yellow")
            case DecisionMade(until=float(until)) if judgment["history"][-1]["status"] == "rate_limited":
                when = local(datetime.fromtimestamp(until, UTC))
                self.say(f"  a usage limit, which spends no attempt. Waiting until {when}.", "yellow")
            case AttemptUndone():
                self.say("  undone: the files are the best attempt's again", "yellow")
            case CheckStarted(name):
                self._spin(name)
            case CheckEnded(result):
                self._result(result.name, result.status, result.detail)
            case JudgeStarted():
                self._spin("Judging")
            case JudgeEnded(verdict):
                self._result("judge", verdict.status, verdict.reason)
                if cost := verdict.usage.get("cost"):
                    self.say(f"  the verdict cost {as_dollars(cost)}", "dim")
