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

Changes = Mapping[str, Sequence[str]]
"""For each file's name, its text before and its text after."""


class FileChanged(JudgmentError, ValueError):
    """A file is not as it was when its edit was made, so nothing was written."""


def _staging(file: TextFile) -> Path:
    """A fixed name, so that what a kill leaves behind is removed by the call that finishes its work."""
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


def _write(texts: Mapping[TextFile, str]) -> None:
    """Nothing is replaced until all is on disk, so a full disk changes no file."""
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


def undo(editable: Editable, changes: Changes) -> None:
    """Put back each file that has its new text, and leave the others."""
    files = _opened(editable, changes)
    _write({file: changes[name][0] for name, file in files.items() if file.text == changes[name][1]})


def check(editable: Editable, changes: Changes) -> dict[str, TextFile]:
    """The files, each of which has its old text or its new one."""
    files = _opened(editable, changes)
    if odd := [name for name, texts in changes.items() if name not in files or files[name].text not in texts]:
        raise FileChanged(f"{', '.join(odd)} has changed, or may no longer be edited, so nothing was written.")
    return files


def swap(editable: Editable, changes: Changes) -> None:
    """Give every file its new text, or none. After a kill, a second call finishes the work."""
    files = check(editable, changes)
    try:
        _write({file: changes[name][1] for name, file in files.items() if file.text != changes[name][1]})
    except StorageError:
        undo(editable, changes)
        raise
