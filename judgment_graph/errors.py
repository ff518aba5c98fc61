"""The exceptions that callers catch. Bad arguments raise plain `ValueError` or `TypeError`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


class JudgmentError(Exception):
    """Base of every exception that this library defines."""


class VerdictParseError(JudgmentError, ValueError):
    """A judge's reply holds no single, whole, valid verdict."""


class NotInitialized(JudgmentError):
    """The workspace's folder does not exist."""


class StorageError(JudgmentError):
    """Stored data cannot be read or written. The message names the file and the cause."""


class LockLost(StorageError):
    """Another worker may have the work by now, so this one must stop, and blame neither agent nor judge."""


def refuse_newer(what: object, version: int, newest: int) -> None:
    """Raise `StorageError` if stored data has a later format than this release reads."""
    if version > newest:
        raise StorageError(
            f"{what} has format {version}, and this release reads up to {newest}. Upgrade judgment-graph."
        )


class NoSuchQuestion(JudgmentError, LookupError):
    """There is no open question with that id or on that thread."""


class NoSuchGoal(JudgmentError, LookupError):
    """The journal has no goal with that id, and none on a thread of that name."""


class AlreadyAnswered(JudgmentError):
    """The question has its answer. `action`, `message`, `by` and `at` describe that first answer."""

    def __init__(self, request_id: str, action: str, message: str | None, by: str | None, at: str) -> None:
        super().__init__(request_id, action, message, by, at)
        self.request_id, self.action, self.message, self.by, self.at = request_id, action, message, by, at

    def __str__(self) -> str:
        said = f" ({self.message!r})" if self.message else ""
        return (
            f"Question {self.request_id} was already answered "
            f"{self.action!r}{said} by {self.by or 'someone unnamed'} at {self.at}."
        )


class AlreadyDecided(AlreadyAnswered, ValueError):
    """A refinement run has its decision, so its status allows no other."""

    _since = ""
    """What to say instead, if the decision no longer stands."""

    def __str__(self) -> str:
        if self._since:
            return self._since
        note = f" ({self.message!r})" if self.message else ""
        status = "applied" if self.action == "approve" else "rejected"
        return f"Run {self.request_id} is {status} already{note}, by {self.by} at {self.at}."


class WrongStatus(JudgmentError, ValueError):
    """A refinement run's status does not allow this."""


class NoSuchRun(JudgmentError, LookupError):
    """There is no refinement run with that id."""


class ResumeFailed(ExceptionGroup[Exception], JudgmentError):
    """Some answered threads could not be continued; the others were.

    `results` maps each continued thread to its state. `failures` maps each failed thread, or the id
    of each unreadable question, to its exception.
    """

    results: dict[str, Any]
    failures: dict[str, Exception]

    @classmethod
    def of(cls, failures: Mapping[str, Exception], results: Mapping[str, Any]) -> ResumeFailed:
        error = cls(f"Could not continue {', '.join(map(repr, failures))}", list(failures.values()))
        error.results, error.failures = dict(results), dict(failures)
        return error

    def derive(self, exceptions: Sequence[Exception], /) -> ResumeFailed:  # type: ignore[override]
        """The part that `except*` or `split` picks out. It keeps all the `results`, and its own `failures`."""
        part, picked = ResumeFailed(self.message, exceptions), {id(leaf) for leaf in _leaves(exceptions)}
        part.results = self.results
        part.failures = {key: error for key, error in self.failures.items() if picked & set(map(id, _leaves([error])))}
        return part


def _leaves(errors: Sequence[Exception]) -> list[Exception]:
    return [leaf for e in errors for leaf in (_leaves(e.exceptions) if isinstance(e, ExceptionGroup) else [e])]
