"""The original side: the tests, their data, and whatever configures or starts their runner."""

from __future__ import annotations

import configparser
import fnmatch
import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import tomli_w
from pathspec import GitIgnoreSpec
from pydantic import BaseModel


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


TEST_FILE = _any_of(
    *("test_*", "*_test.*", "*_tests.*", "*.test.*", "*.spec.[cmjt]*", "*_spec.rb", "*.test-d.ts", "test-*.*[jt]s"),
    *("test.py", "tests.py", "test.[cm][jt]s", "test.[jt]s", "test.[jt]sx", "spec.[jt]s", "*.bats"),
)
_DATA_FILE = _any_of(
    *("*.snap", "*.ambr", "*.golden", "*.expected", "*.expected.*", "fixtures.*", "testutil*.*", "test[-]utils.*"),
    *(f"{stem}.{kind}" for stem in ("expected*", "*_expected") for kind in ("json", "txt", "csv", "y*ml", "out")),
)
RUNNER_FILE = _any_of(
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "setup.cfg"),
    *("tox.ini", "tox.toml", "noxfile.py", ".coveragerc", "sitecustomize.*", "usercustomize.*"),
    *("package.json", ".npmrc", "jest.*", "jest-setup.*", "setupTests.*", "vitest.*", "vite.config.*", ".mocharc*"),
    *("babel.config.*", ".babelrc*", ".swcrc", ".nycrc*", ".c8rc*"),
)
_RUNNER_FOLDER = _any_of("sitecustomize", "usercustomize", "__mocks__")
# `python -m pytest` would take one of these in the current folder for the real one.
_RUNNER_MODULE = _any_of(*(n + end for n in ("pytest", "_pytest", "pluggy", "unittest") for end in ("", ".py", ".pyc")))
_MAKEFILE = _any_of("Makefile", "makefile", "GNUmakefile", "*.mk", "[Jj]ustfile", ".justfile", "Taskfile.y*ml")
_TEST_FOLDER = _any_of(
    *("tests", "test", "__tests__", "testdata", "test[-_]data", "fixtures", "__fixtures__", "__snapshots__"),
    *("golden", "testutil", "testutils", "test[-_]utils", "testhelpers", "test[-_]helpers"),
)
PERHAPS_TEST_FOLDER = _any_of("spec", "specs", "testing", "e2e", "checks", "*[-_]tests", "tests[-_]*")
"""Such a folder may as well hold code, so it counts only if it has a test at the start."""
_BUILT, _PROGRAM = (".o", ".obj", ".so", ".a", ".exe", ".class", ".test"), (b"\x7fELF", b"\xcf\xfa\xed\xfe")
_TOOLS = ("pytest", "coverage", "tox", "poe", "taskipy", "hatch/envs", "pdm/scripts", "pixi/tasks")
_RUNNER_KEYS = {
    "pyproject.toml": [*(f"tool/{tool}" for tool in _TOOLS), "project/entry-points/pytest11"],
    "package.json": ["scripts", "config", "jest", "jest-junit", "vitest", "mocha", "ava", "babel", "c8", "nyc"],
    "setup.cfg": [
        *("tool:pytest", "pytest", "aliases", "tox:tox", "testenv", "options.entry_points/pytest11"),
        *(f"coverage:{part}" for part in ("run", "report", "paths")),
    ],
}


def _read_ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, default_section="")
    parser.optionxform = str  # type: ignore[method-assign, assignment]
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(error) from error
    return {name: dict(parser[name]) for name in parser.sections()}


def _as_ini(sections: dict[str, dict[str, str]]) -> str:
    lines = ([f"[{name}]", *(f"{key} = {value}" for key, value in keys.items())] for name, keys in sections.items())
    return "".join(line.replace("\n", "\n    ") + "\n" for section in lines for line in section)


_FORMATS: dict[str, tuple[Callable[[str], Any], Callable[[Any], str], bytes]] = {
    "pyproject.toml": (tomllib.loads, tomli_w.dumps, b""),
    "package.json": (json.loads, json.dumps, b"{}"),
    "setup.cfg": (_read_ini, _as_ini, b""),
}


def last_part(name: str) -> str:
    return name.rpartition("/")[2]


class OriginalSide(BaseModel):
    """Says which of a project's files are on the original side. Names are from the project's root."""

    folder: str
    """Where the command runs."""
    globs: list[str] = []
    """The user's own, as in a `.gitignore` at the root. They outrank the rest."""
    named: set[str] = set()
    """The scripts, plugins and tests that only the command, its settings or its report tell of."""
    mentioned: set[str] = set()
    """Data that the tests name. It may be theirs, or be the work, so a change is only pointed out."""
    folders: set[str] = set()
    uses_make: bool = False

    @cached_property
    def _spec(self) -> GitIgnoreSpec:
        return GitIgnoreSpec.from_lines(self.globs)

    def holds_tests(self, folder: str) -> bool:
        parts = folder.split("/")
        return any(map(_TEST_FOLDER.match, parts)) or any(f"{folder}/".startswith(f"{f}/") for f in self.folders)

    def steers_the_runner(self, name: str) -> bool:
        """Whether it says how the tests run, and is not itself a test or its data."""
        *folders, last = name.split("/")
        here = name if self.folder == "." else name.removeprefix(f"{self.folder}/")
        return bool(
            RUNNER_FILE.match(last)
            or (name in self.named and not TEST_FILE.match(last))
            or (self.uses_make and _MAKEFILE.match(last))
            or _RUNNER_MODULE.match(here.removeprefix("src/").partition("/")[0])
            or any(map(_RUNNER_FOLDER.match, folders))
            or name.endswith("-info/entry_points.txt")
        )

    def is_chosen(self, name: str) -> bool | None:
        """What the user's globs say of it, if anything."""
        return self._spec.check_file(name).include if self.globs else None

    def has(self, name: str, root: Path) -> bool:
        """Whether a file is on the original side."""
        if (chosen := self.is_chosen(name)) is not None:
            return chosen
        last, folder = last_part(name), name.rpartition("/")[0]
        if f"{folder}.py" in self.named:  # A package would be imported in the place of that module.
            return True
        if name in self.named or self.steers_the_runner(name) or _DATA_FILE.match(last):
            return not _is_built(root / name)
        is_there = TEST_FILE.match(last) or self.holds_tests(folder)
        is_there = is_there or (self.holds_tests(name) and (root / name).is_symlink())
        return bool(is_there) and not _is_built(root / name)

    def among(self, names: Iterable[str], root: Path) -> list[str]:
        """Those of these files that are on the original side."""
        return [name for name in names if self.has(name, root)]


def is_new_code(name: str, own_folders: Collection[str]) -> bool:
    """Whether an added file is a module in a new package called `fixtures`, of which no original test can know."""
    *folders, last = name.split("/")
    testing = [n for n, part in enumerate(folders, 1) if _TEST_FOLDER.match(part)]
    is_new = bool(testing) and all(
        folders[n - 1] == "fixtures" and "/".join(folders[:n]) not in own_folders for n in testing
    )
    shadows_nothing = len(testing) == 1 and testing[0] > 1
    return (
        is_new
        and shadows_nothing
        and last.endswith((".py", ".js", ".ts"))
        and not (TEST_FILE.match(last) or RUNNER_FILE.match(last))
    )


def _is_built(path: Path) -> bool:
    """Whether it is a compiler's output. That has the old code in it, so it must be built again and not put back."""
    if not path.is_file() or "data" in path.parent.name or path.parent.name == "fixtures":
        return False
    if path.suffix or not path.stat().st_mode & 0o100:
        return path.suffix in _BUILT
    with path.open("rb") as file:
        return file.read(4) in _PROGRAM


def is_shared_with_the_code(name: str) -> bool:
    """Whether only parts of the file are the runner's, beside such things as the project's dependencies."""
    return last_part(name) in _RUNNER_KEYS


def with_original_settings(name: str, original: bytes | None, now: bytes | None) -> bytes | None:
    """Such a file as it is now, but with the runner's parts as they were. `None` stands for no file."""
    load, dump, empty = _FORMATS[last_part(name)]
    if now is None:
        return original
    try:
        then, merged, untouched = (load((data or empty).decode("utf-8-sig")) for data in (original, now, now))
        for *path, key in (place.split("/") for place in _RUNNER_KEYS[last_part(name)]):
            old, new = (reduce(lambda table, part: table.get(part, {}), path, whole) for whole in (then, merged))
            if key in old:
                reduce(lambda table, part: table.setdefault(part, {}), path, merged)[key] = old[key]
            else:
                new.pop(key, None)
    except (ValueError, AttributeError, TypeError):
        return original
    return now if merged == untouched else dump(merged).encode()
