"""Running git, and what we ask of the user's own repository. That is only read, and none of its hooks runs."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from judgment_graph._util.text import one_line
from judgment_graph.errors import StorageError

_SETTINGS = ("-c", "core.fsmonitor=false", "-c", "core.quotePath=false")
_SECONDS, _ANY_NAME = 900, "any-new-file"
# A program that git itself starts, such as a hook, has these for the repository that started it.
_OF_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def run(cwd: str | Path, *arguments: str, env: Mapping[str, str] | None = None, given: Iterable[str] = ()) -> str:
    """Git's output. `env` replaces all of git's variables, and each of `given` is a line that ends in NUL.

    Raises `StorageError` with git's own words.
    """
    dropped = _OF_A_REPOSITORY if env is None else "GIT_"
    variables = {name: value for name, value in os.environ.items() if not name.startswith(dropped)} | dict(env or {})
    command, lines = ["git", *_SETTINGS, *arguments], os.fsencode("".join(f"{line}\0" for line in given))
    try:
        done = subprocess.run(command, input=lines, cwd=cwd, env=variables, capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StorageError(f"Cannot run git in {cwd}: {error}.") from error
    if done.returncode:
        raise StorageError(f"Git failed in {cwd}: {one_line(os.fsdecode(done.stderr), 500)}")
    return os.fsdecode(done.stdout)


def names_in(output: str) -> list[str]:
    """The lines of git's output under `-z`."""
    return output.split("\0")[:-1]


def ignored(cwd: str | Path, names: Collection[str]) -> set[str]:
    """Those of `names` that git ignores."""
    with suppress(StorageError):  # It exits with 1 if none is.
        return set(names_in(run(cwd, "check-ignore", "-z", "--stdin", given=names)))
    return set()


def tracked(cwd: str | Path) -> set[str]:
    """The files under `cwd` that git tracks, those of submodules included."""
    with suppress(StorageError):
        return set(names_in(run(cwd, "ls-files", "-z", "--recurse-submodules")))
    return set()


def top_of(folder: str | Path) -> Path:
    """The root of the working tree that holds `folder`. Raises `StorageError` if there is none."""
    return Path(run(folder, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()


def following(folder: str | Path) -> Path | None:
    """`top_of`, or `None` if no repository follows the folder: there is none, or it ignores all that is there."""
    with suppress(StorageError):
        top = top_of(folder)
        return top if not ignored(folder, [_ANY_NAME]) or tracked(folder) else None
    return None


def private_rules(top: Path) -> bytes:
    """The ignore rules that are not in the working tree: the user's own, and then the repository's."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = (
        run(top, "config", "--type=path", f"--default={home / 'git/ignore'}", "core.excludesFile"),
        run(top, "rev-parse", "--git-path", "info/exclude"),
    )
    return b"\n".join(path.read_bytes() for name in files if (path := top / name.removesuffix("\n")).is_file())
