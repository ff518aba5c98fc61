"""What a run shows while it works, on standard error. A terminal also gets a spinner and the command's latest line."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from judgment_graph._util.text import one_line, printable

_STYLES = {"passed": "green", "met": "green", "failed": "red", "unmet": "red"}
_DETAIL_LINES = 6


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The run matters more than whoever was watching it."""
        self.quiet = True


class Progress:
    def __init__(self) -> None:
        self._console = _Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def say(self, text: str, style: str | None = None) -> None:
        self._console.print(printable(text), style=style)

    @contextmanager
    def working(self, what: str) -> Iterator[Callable[[bytes], None]]:
        """Gives a function that takes output as it comes."""
        if not self._console.is_terminal:
            yield lambda chunk: None
            return
        with self._console.status(Text(one_line(what, 70))) as status:

            def show(chunk: bytes) -> None:
                if lines := chunk[-2000:].decode("utf-8", "replace").strip().splitlines():
                    status.update(Text(one_line(lines[-1], max(self._console.width - 4, 20)), "dim"))

            yield show

    @contextmanager
    def attempt(self, command: Sequence[str]) -> Iterator[Callable[[bytes], None]]:
        self.say(f"\n$ {one_line(shlex.join(command), 200)}", "bold")
        began = time.monotonic()
        with self.working("Working") as show:
            yield show
        self.say(f"  ran for {time.monotonic() - began:.1f} s", "dim")

    def result(self, name: str, status: str, detail: str = "") -> None:
        self._console.print(Text.assemble(f"  {one_line(name, 100)}: ", (status, _STYLES.get(status, "yellow"))))
        if status != "passed":
            for line in [line for line in detail.splitlines() if line.strip()][-_DETAIL_LINES:]:
                self.say(f"    | {one_line(line, 200)}", "dim")
