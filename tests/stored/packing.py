"""Archives of a project with the user's state folder. They hold placeholders for what differs between machines."""

import getpass
import hashlib
import io
import json
import os
import re
import socket
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

_RUN_TIME = {"locks", "cache", "lock", "process.json", "__pycache__", ".pytest_cache"}
_RUN_TIME_ENDS = ("-wal", "-shm", ".lock")


def places(project, repositories):
    """What each placeholder for a place stands for.

    A repository's snapshots go by a digest of its path. That is part of the format, so it is not the library's code
    that works it out here. Its placeholder is as long as it is, since checkpoints store a text with its length.
    """
    digests = {name: hashlib.sha256(os.fsencode(project / name)).hexdigest()[:16] for name in repositories}
    return {"@project@": json.dumps(str(project))[1:-1]} | {f"@{name:@<15}": digests[name] for name in repositories}


def _swapped(value, swaps):
    for old, new in swaps.items():
        value = value.replace(old, new) if isinstance(value, str) else value.replace(old.encode(), new.encode())
    return value


def _swapped_in_database(path, swaps):
    """Cell by cell, in a copy that has what is still in the write-ahead log, and no leftovers in free pages."""

    def swap(cell):
        if not isinstance(cell, str | bytes):
            return cell
        new = _swapped(cell, swaps)
        assert isinstance(cell, str) or len(new) == len(cell), f"A checkpoint in {path} holds a path."
        return new

    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(":memory:")) as copy:
        source.execute("VACUUM INTO ?", [str(whole := path.with_suffix(".whole"))])
        copy.deserialize(whole.read_bytes())
        whole.unlink()
        copy.create_function("swap", 1, swap)
        for (table,) in copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            columns = [row[1] for row in copy.execute(f'PRAGMA table_info("{table}")')]
            copy.execute(f'UPDATE "{table}" SET ' + ", ".join(f'"{name}" = swap("{name}")' for name in columns))
        copy.commit()
        copy.execute("VACUUM")
        return copy.serialize()


def _content(path, swaps):
    if path.suffix == ".sqlite":
        return _swapped_in_database(path, swaps)
    if path.suffix == ".sql":
        swaps = {old: new.replace("'", "''") for old, new in swaps.items()}
    return _swapped(path.read_bytes(), swaps) if path.suffix in (".json", ".sql") else path.read_bytes()


def _paths(folder):
    for path in sorted(folder.iterdir()):
        if path.name not in _RUN_TIME and not path.name.endswith(_RUN_TIME_ENDS):
            yield path
            yield from _paths(path) if path.is_dir() else ()


def write_archive(archive, files):
    """`files` has each name's bytes, or `None` for a folder. It refuses to overwrite an archive."""
    with tarfile.open(archive, "x:xz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content or b"")
            member.type, member.mode = (tarfile.DIRTYPE, 0o755) if content is None else (tarfile.REGTYPE, 0o644)
            tar.addfile(member, io.BytesIO(content or b""))


def pack(archive, folder, placeholders):
    """It refuses to overwrite an archive, or to write one that tells of this machine."""
    swaps = {value: placeholder for placeholder, value in placeholders.items()}
    files = {
        _swapped(path.relative_to(folder).as_posix(), swaps): _content(path, swaps) if path.is_file() else None
        for path in _paths(folder)
    }
    scratch = re.compile(re.escape(f"{tempfile.gettempdir()}/judgment-".encode()) + rb"\w+")  # Of a test run, and gone.
    files |= {name: scratch.sub(b"/scratch", files[name]) for name in files if name.endswith("/tests.json")}
    folders = (tempfile.gettempdir(), sys.prefix, Path.home(), Path(__file__).parents[2])
    host = socket.gethostname()
    local = [*(f"{path}/" for path in folders), *swaps, f'"{getpass.getuser()}",', f": {getpass.getuser()}\n"]
    for text in (*local, f'"{host}"', hashlib.sha256(host.encode()).hexdigest()[:8]):
        holders = [name for name, content in files.items() if text.encode() in (content or b"")]
        assert not holders, f"{holders[0]} holds {text}."
    write_archive(archive, files)


def unpack(archive, folder, placeholders):
    with tarfile.open(archive) as tar:
        for member in tar:
            path = folder / _swapped(member.name, placeholders)
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            else:
                path.write_bytes(tar.extractfile(member).read())
                path.write_bytes(_content(path, placeholders))
