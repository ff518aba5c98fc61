"""Changing several of a user's files together. Ledger fixes, refinements and rollbacks all write through here."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from judgment_graph.errors import JudgmentError, StorageError
from judgment_graph.storage.edits import Editable, TextFile
from judgment_graph.storage.files import reporting, sync_folder
from judgment_graph.storage.strings import LINE_END

Changes = Mapping[str, Sequence[str]]
"""For each file's name, its text before and its text after."""


class FileChanged(JudgmentError, ValueError):
    """A file is not as it was when its edit was made, so nothing was written."""


def _staging(file: TextFile) -> Path:
    """Where a file's new text waits to replace it.

    The name is fixed, so that what a kill leaves behind is removed by the call that finishes its work.
    """
    return file.path.with_name(f".{file.path.name[:200]}.judgment.tmp")


def _stage(file: TextFile, text: str) -> None:
    staged, info = _staging(file), file.path.stat()
    staged.unlink(missing_ok=True)
    with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as output:
        output.write(file.encoded(text))
        output.flush()
        os.fsync(output.fileno())
    with suppress(OSError, AttributeError):
        os.chown(staged, info.st_uid, info.st_gid)
    staged.chmod(stat.S_IMODE(info.st_mode))


def _whole(texts: Mapping[TextFile, str], literals: Mapping[str, str]) -> dict[TextFile, str]:
    """Each file's new text, with all the changes to strings in it."""
    wholes: dict[TextFile, str] = {}
    for file, text in texts.items():
        whole = next((other for other in wholes if other.path == file.path), file.whole or file)
        wholes[whole] = file.within(wholes.get(whole), text, literals.get(file.name, ""))
    return wholes


def _write(changed: Mapping[TextFile, str], literals: Mapping[str, str]) -> None:
    """Replace the files, but only once all the new texts are on disk, so that a full disk changes none."""
    texts = _whole(changed, literals)
    try:
        for file, text in texts.items():
            with reporting("write", file.path):
                _stage(file, text)
        for file in texts:
            with reporting("write", file.path):
                os.replace(_staging(file), file.path)
                sync_folder(file.path.parent)
    finally:
        for file in texts:
            with suppress(OSError):
                _staging(file).unlink()


def _opened(editable: Editable, changes: Changes) -> dict[str, TextFile]:
    opened = {}
    for name in changes:
        with suppress(ValueError):
            opened[name] = editable.open(name)
    return opened


def _as_in(file: TextFile, texts: Sequence[str]) -> Sequence[str]:
    """The texts with the file's line ends, if those have changed, as in another clone under `core.autocrlf`."""
    return texts if file.text in texts else [LINE_END.sub(file.newline, text) for text in texts]


def undo(editable: Editable, changes: Changes) -> None:
    """Put back each file that has its new text, and leave the others."""
    texts = {file: _as_in(file, changes[name]) for name, file in _opened(editable, changes).items()}
    _write({file: before for file, (before, after) in texts.items() if file.text == after}, {})


def check(editable: Editable, changes: Changes) -> dict[TextFile, Sequence[str]]:
    """Open the files, each with its two texts. Raises `FileChanged` unless each has its old text or its new one."""
    files = _opened(editable, changes)
    texts = {file: _as_in(file, changes[name]) for name, file in files.items()}
    if gone := [name for name in changes if name not in files]:
        raise FileChanged(f"{', '.join(gone)} is missing or unreadable under {editable.root}, so nothing was written.")
    if odd := [name for name, file in files.items() if file.text not in texts[file]]:
        raise FileChanged(f"{', '.join(odd)} has changed, so nothing was written.")
    return texts


def swap(editable: Editable, changes: Changes, literals: Mapping[str, str] | None = None) -> None:
    """Give every file its new text, or none. After a kill, a second call finishes the work.

    `literals` are how strings were once written, so that going back to one restores its bytes.
    """
    texts = check(editable, changes)
    try:
        _write({file: after for file, (_, after) in texts.items() if file.text != after}, literals or {})
    except StorageError:
        undo(editable, changes)
        raise
