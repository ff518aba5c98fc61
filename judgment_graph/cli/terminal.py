"""Asking a question on the terminal, while it can also be answered from elsewhere."""

from __future__ import annotations

import os
import select
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from judgment_graph.cli.offers import after_answer, how_to_keep
from judgment_graph.cli.output import login_name, say
from judgment_graph.errors import AlreadyAnswered, StorageError
from judgment_graph.inbox.answers import ACTIONS
from judgment_graph.inbox.display import as_text
from judgment_graph.workspace import Workspace, questions_of

_LATER, _LOOK_SECONDS = "later", 1.0


def _drop_typed_ahead() -> None:
    """What was typed or pasted while the agent worked is no answer to a question that nobody had seen."""
    if sys.platform != "win32":
        import termios

        with suppress(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _typed(prompt: str, meanwhile: Callable[[], None]) -> str:
    print(prompt, end="", flush=True)
    while os.name == "posix" and not select.select([sys.stdin], [], [], _LOOK_SECONDS)[0]:
        meanwhile()
    return input()


def answered_here(workspace: Workspace, question_id: str) -> bool:
    """Ask until the question has an answer, from here or elsewhere, or the person leaves it."""

    def look() -> None:
        with suppress(StorageError):  # A database's restart need not end the wait.
            questions_of(workspace).expire_if_due(workspace.inbox.get(question_id)).refuse_second_answer()

    request = workspace.inbox.get(question_id)
    prompt = f"{', '.join(request.actions)} or {_LATER}? "
    _drop_typed_ahead()
    say(f"\n{as_text(request)}\n")
    while True:
        try:
            if (action := _typed(prompt, look).strip().lower()) == _LATER:
                return False
            if action not in request.actions:
                raise ValueError(f"Unknown action {action!r}. Type the whole word.")
            chosen = ACTIONS[request.form][action]
            typed: dict[str, Any] = {field: _typed(asked, look) for field, asked in chosen.asks.items()}
            if chosen.teaches and request.remember and typed["message"].strip():
                typed |= how_to_keep(lambda asked: _typed(asked, look))
            after_answer(workspace, workspace.inbox.answer(request.id, chosen.name, by=login_name(), **typed))
        except EOFError:
            return False
        except AlreadyAnswered as error:
            _drop_typed_ahead()  # Or half a hint would be left at the shell's prompt.
            say(f"\n{error}")
        except ValueError as error:
            say(str(error))
            continue
        return True
