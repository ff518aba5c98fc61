"""One handle on a `.judgment/` folder, or on the same in PostgreSQL."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from judgment_graph._util.moments import Moment, moment
from judgment_graph._util.redaction import Redactor, with_own
from judgment_graph._util.validation import flag, nonblank
from judgment_graph.errors import StorageError
from judgment_graph.inbox import cancellations
from judgment_graph.inbox.inbox import Inbox
from judgment_graph.inbox.notifications import OnQuestion
from judgment_graph.inbox.request import Request
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.judging.labels import Labels
from judgment_graph.storage.folder import FolderStore
from judgment_graph.storage.store import Store

if TYPE_CHECKING:
    from judgment_graph.journal.goals import Goals
    from judgment_graph.journal.journal import Journal
    from judgment_graph.journal.pruning import Pruned
    from judgment_graph.ledger.files import LedgerFiles
    from judgment_graph.ledger.ledger import Ledger
    from judgment_graph.ledger.lessons import Lessons
    from judgment_graph.ledger.similarity import Embeddings
    from judgment_graph.refining.refinements import Refinements
    from judgment_graph.refining.resolver import RunResolver
    from judgment_graph.storage.postgres import PostgresStore

FOLDER_NAME = ".judgment"
_CONNECTION_SETTING = re.compile(
    r"(^|[\s;])(host|hostaddr|dbname|service|server|database|password|pwd)\s*=|^[^/\\]+:[^/\\]*@", re.I
)


def _store_at(location: str) -> Store:
    """Choose the back end for a location.

    A URL that went through `Path` has lost a slash, and must not become a folder that is named after a password.
    """
    if url := re.match(r"\s*(postgres(?:ql)?(?:\+\w+)?):/{1,2}", location, re.I):
        from judgment_graph.storage.postgres import PostgresStore

        return PostgresStore(f"postgresql://{location[url.end() :]}")
    is_settings = _CONNECTION_SETTING.search(location) and not os.path.isdir(location)
    if is_settings or re.search(r"\w://|\bpassword\s*=", location):  # Not quoted, since it may hold a password.
        raise ValueError("A workspace is a folder, or a URL that starts with postgresql://, and this is neither.")
    return FolderStore(Path(location).expanduser().absolute())


class Workspace:
    """Holds a project's goals, questions, lessons, labels and refinement runs, in a folder or in PostgreSQL.

    Opening one creates nothing. Until `Workspace.init` or `judgment init` has created it, it is dormant: loops run and
    write nothing, and direct calls raise `NotInitialized`.

    Args:
        path: A folder, or a `postgresql://` URL.
        clock: Returns the time now, as a `datetime` with a time zone. By default, the system clock.
        redactor: Removes your own secrets from text before it is written, beside the common key formats.
        embeddings: Any LangChain `Embeddings`, for `ledger.similar` and `ledger.merge_candidates` in place of word
            matching.
        on_question: Called with each new question, such as `webhook(url)`. Its failure never stops a loop.

    Attributes:
        path: The folder as an absolute path, or `None` for a database.
        inbox: The questions that wait for a person, and the way to answer them.
        labels: What people decided about judged work, for calibrating judges.

    Raises:
        ValueError: `path` is blank, or is a URL that cannot be read as PostgreSQL's.
        TypeError: `redactor` or `on_question` is not a function.
        ImportError: `path` is a PostgreSQL URL, and the extra `postgres` is not installed.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = FOLDER_NAME,
        clock: Callable[[], datetime] | None = None,
        *,
        redactor: Redactor | None = None,
        embeddings: Embeddings | None = None,
        on_question: OnQuestion | None = None,
    ) -> None:
        if on_question is not None and not callable(on_question):
            raise TypeError(f"on_question must be a function, such as webhook(url), got {type(on_question).__name__}.")
        location = self._location = os.fspath(path)
        if not location.strip():
            raise ValueError("The workspace's path is blank.")
        self._store = _store_at(location)
        self.path = self._store.root if isinstance(self._store, FolderStore) else None
        """The folder, or `None` for a database."""
        self._clock, self._redactor, self._embeddings = clock, with_own(redactor), embeddings
        self._questions = QuestionStore(self._store, self._now, self._redactor, self._on_answer, on_question)
        self.inbox = Inbox(self._questions)
        self.labels = Labels(self._store)

    @classmethod
    def init(
        cls,
        path: str | os.PathLike[str] = FOLDER_NAME,
        domains: Iterable[str] = (),
        clock: Callable[[], datetime] | None = None,
        **options: Any,
    ) -> Self:
        """Create the folder or the tables, the config and a stub baseline for each domain.

        It overwrites nothing, so it is safe to call each time that a program starts.

        Args:
            path: A folder, or a `postgresql://` URL.
            domains: The kinds of work to keep lessons for, such as `["support"]`.
            clock: Returns the time now, as a `datetime` with a time zone. By default, the system clock.
            **options: `redactor`, `embeddings` and `on_question`, as for `Workspace`.

        Returns:
            The workspace, ready for use.

        Raises:
            ValueError: `path` is unusable, `domains` is not a list of names, or `clock` gives no time zone.
            StorageError: It cannot be written, or a later release created it.
        """
        if isinstance(domains, str):
            raise ValueError(f"domains must be a list of names, such as [{domains!r}].")
        names = [nonblank("A domain", domain) for domain in domains]
        workspace = cls(path, clock, **options)
        create(workspace, names)
        return workspace

    def cancel(self, thread_id: str, message: str | None = None, *, by: str | None = None) -> list[Request]:
        """End the goal that is running or waiting on a thread as `aborted`, at its next step.

        Any process may call this. Later goals on the thread are not affected.

        Args:
            thread_id: The LangGraph thread.
            message: Why it is cancelled.
            by: Who cancels it.

        Returns:
            The open questions that this answered with `abort`. `resume_answered` then ends their goals.

        Raises:
            ValueError: `thread_id` is blank, or `message` or `by` is not text of an allowed length.
            NotInitialized: The workspace is dormant.
        """
        questions = questions_of(self)
        answered = cancellations.cancel(questions, thread_id, message, by)
        said = questions.without_secrets({"message": message})["message"]
        reason = f"{by or 'A person'} cancelled the goal" + (f": {said}" if said else ".")
        with suppress(StorageError):  # The cancellation stands, and a goal that is resumed meets it.
            self._journal.give_up(str(thread_id), reason)
        return answered

    def prune(self, before: Moment, *, dry_run: bool = False) -> Pruned:
        """Remove old run-time data: finished goals' records and snapshots, settled questions, and locks.

        Lessons, labels, refinement runs and whatever is still open all stay. Loops may run meanwhile.

        Args:
            before: A `datetime`, a `date`, a `timedelta` ago, or text such as `"30d"`. What ended earlier is removed.
            dry_run: Only say what would be.

        Returns:
            What was removed.

        Raises:
            ValueError: `before` cannot be read.
            NotInitialized: The workspace is dormant.
        """
        from judgment_graph.journal.pruning import prune

        return prune(self._journal, moment("before", before, self._now()), dry_run=flag("dry_run", dry_run))

    def close(self) -> None:
        """Close a database's connections. They open again when they are needed, and a folder has none."""
        self._store.close()

    # These are imported on first use, so that listing questions does not wait for YAML and SQLite.
    @cached_property
    def _journal(self) -> Journal:
        from judgment_graph.journal.journal import Journal

        return Journal(self._questions, self._redactor)

    @cached_property
    def goals(self) -> Goals:
        """The record of every goal, running or finished."""
        from judgment_graph.journal.goals import Goals

        return Goals(self._journal)

    @cached_property
    def _files(self) -> LedgerFiles:
        from judgment_graph.ledger.file_store import DatabaseFileStore, FolderFileStore
        from judgment_graph.ledger.files import LedgerFiles

        store = cast("PostgresStore", self._store)
        file_store = FolderFileStore(self.path) if self.path else DatabaseFileStore(store.database, store.location)
        return LedgerFiles(file_store, self._now, self._redactor)

    @cached_property
    def ledger(self) -> Ledger:
        """The corrections, the patterns among them, and the recommended fixes."""
        from judgment_graph.journal.erasing import erase
        from judgment_graph.ledger.ledger import Ledger

        return Ledger(self._files, self._questions, self._embeddings, partial(erase, self._journal))

    @cached_property
    def lessons(self) -> Lessons:
        """The corrections as agents are told them, and the way to find, enforce, reword or retire one."""
        from judgment_graph.journal.lesson_use import counts
        from judgment_graph.ledger.lessons import Lessons

        return Lessons(self._files, self._store, partial(counts, self._journal))

    @cached_property
    def _resolver(self) -> RunResolver:
        from judgment_graph.refining.resolver import RunResolver
        from judgment_graph.refining.run_store import RunStore

        return RunResolver(RunStore(self._store, self._now), self._questions, self._files)

    @cached_property
    def refinements(self) -> Refinements:
        """The refinement runs, and the way to apply, reject or roll back their edits."""
        from judgment_graph.refining.refinements import Refinements

        return Refinements(self._resolver)

    def _on_answer(self, request: Request) -> None:
        from judgment_graph.ledger.entries import remember

        remember(self._files, request)
        if request.refinement:
            self._resolver.on_answer(request)
        if request.tool_call:
            self._journal.note_answered_call(request)

    def _now(self) -> datetime:
        now = self._clock() if self._clock else datetime.now(UTC)
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise ValueError(f"clock must return a datetime with a time zone, got {now!r}.")
        return now.astimezone(UTC)

    def __repr__(self) -> str:
        return f"Workspace({self._store.location!r})"


def checked_workspace(value: object) -> Workspace:
    if not isinstance(value, Workspace):
        raise TypeError(f"workspace must be a Workspace, such as Workspace('.judgment'), got {value!r}.")
    return value


def create(workspace: Workspace, domains: Iterable[str] = ()) -> None:
    """Create whatever the workspace lacks. The clock is tried first, so that a bad one leaves nothing behind."""
    workspace._now()
    workspace._store.create()
    workspace._files.scaffold(domains)


def store_of(workspace: Workspace) -> Store:
    return workspace._store


def journal_of(workspace: Workspace) -> Journal:
    return workspace._journal


def now_in(workspace: Workspace) -> datetime:
    return workspace._now()


def questions_of(workspace: Workspace) -> QuestionStore:
    """The library's own access to the inbox. Raises `NotInitialized` for a dormant workspace."""
    workspace._store.require()
    return workspace._questions


def questions_if_active(workspace: Workspace) -> QuestionStore | None:
    """The library's own access to the inbox, or `None` for a dormant workspace."""
    return questions_of(workspace) if workspace._store.exists() else None


def files_of(workspace: Workspace) -> LedgerFiles:
    """The library's own access to the ledger's files. Raises `NotInitialized` for a dormant workspace."""
    workspace._store.require()
    return workspace._files


def ledger_files(workspace: Workspace) -> tuple[LedgerFiles, QuestionStore]:
    """The ledger's files and the inbox, for work that keeps the two in step."""
    return files_of(workspace), workspace._questions


def resolver_of(workspace: Workspace) -> RunResolver:
    """The library's own access to refinement runs."""
    return workspace._resolver


def redactor_of(workspace: Workspace) -> Redactor:
    return workspace._redactor


def with_callback(workspace: Workspace, on_question: OnQuestion) -> Workspace:
    """The same location with `on_question` set. For the command line, whose workspaces have no other options."""
    return Workspace(workspace._location, on_question=on_question)


def with_path(workspace: Workspace, path: Path) -> Workspace:
    """A workspace in another folder, with the same clock, redactor and embeddings."""
    return Workspace(path, workspace._clock, redactor=workspace._redactor, embeddings=workspace._embeddings)
