"""The files on the original side that no pattern finds: those that a command, a setting, a test or a report names."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from judgment_graph.judging.commands import shell_words
from judgment_graph.judging.suite.original import (
    PERHAPS_TEST_FOLDER,
    RUNNER_FILE,
    TEST_FILE,
    OriginalSide,
    last_part,
)
from judgment_graph.judging.suite.reports import Test
from judgment_graph.repo.objects import MAX_FILE_BYTES

_STARTS_ANOTHER = re.compile(
    r"(?:ba|da|z|k)?sh|python[\d.]*|node|tsx|ts-node|deno|bun|ruby|perl|php|source|\.|env|exec|time|timeout|nice"
    r"|xvfb-run|uv|uvx|poetry|pipenv|pdm|hatch|npx|coverage|run|if|then|else|do|!|[@+-].*|[\d.]+[smh]?|\w+=.*|\$.*"
)
_SETTING_OPTIONS = ("-c", "-f", "--config", "--config-file", "--rcfile", "--require", "--import", "--file")
_MAKES = {"make", "gmake", "just", "task"}
_RUNS_TESTS = re.compile(r"\b(?:pytest|unittest|jest|vitest|mocha|gotestsum|(?:go|npm|cargo|yarn|pnpm) test)\b")
_HELPS_TESTS = re.compile(
    r"""^\s*(?:import|from) (?:pytest|unittest)\b(?!\.mock| import mock\b)|^def _?assert|\bexpect\(.*\)\.(?:to|not)"""
    r"""|['"](?:vitest|@jest/globals|node:test)['"]""",
    re.M,
)
_FUNCTION = re.compile(r"^( *)(?:async )?def .*\n(?:\1[ \t].*\n?|\s*\n|\1\).*\n)*", re.M)
_ASSERTS, _RETURNS = re.compile(r"\b(?:assert |raise AssertionError)"), re.compile(r"\b(?:return|yield) ")
_HELPERS_NAME = re.compile(r"help|assert|testing|support|matcher")
_STAND_INS_NAME = re.compile(r"(?:factories|fixtures|fakes|stubs|mocks)\.\w+")
_DATA_NAMED = re.compile(r"""['"]([\w./-]+\.(?:jsonl?|csv|tsv|ya?ml|txt|xml|toml|ini))['"]""")
_CASES_NAME = re.compile(r"cases|expect|golden|vectors|answers")
_IMPORTED = re.compile(r"""^\s*(?:from|import) (\.*[\w.]+)|(?:from |require\(|import )['"](\.[^'"]+)['"]""", re.M)
_PLUGINS = re.compile(r"""(?:^|[\s"'])-p[\s"',]*([\w.]+)""")
_SETUP_FILES = re.compile(
    r"""\b(?:pytest_plugins|setupFiles\w*|globalSetup|globalTeardown|testEnvironment|testRunner|runner|reporters"""
    r"""|testResultsProcessor|snapshotSerializers|resolver|preset)['"]?\s*[:=]\s*([\[(][^\]]*?[\])]|['"][^'"]*['"])"""
)
_CODE = (".py", "js", "ts", "sx")
_ENDINGS = ("", ".js", ".ts", ".mjs", ".cjs", ".jsx", ".tsx", "/index.js", "/index.ts")


def text_of(path: Path) -> str:
    """A small file's text, as far as it can be searched for words in ASCII."""
    is_small = path.is_file() and path.stat().st_size <= MAX_FILE_BYTES
    return path.read_text("utf-8", "replace") if is_small else ""


class References:
    """Adds to an original side. `files` are the project's, by name from `root`."""

    def __init__(self, side: OriginalSide, root: Path, files: Collection[str]) -> None:
        self._side, self._root, self._files = side, root, set(files)
        self._by_last_part: dict[str, list[str]] = {}
        for name in files:
            self._by_last_part.setdefault(last_part(name), []).append(name)

    def _file(self, folder: str, word: str, endings: Iterable[str] = ("",)) -> str | None:
        path = posixpath.normpath(posixpath.join(self._root, folder, word))
        path = posixpath.join(posixpath.realpath(posixpath.dirname(path)), posixpath.basename(path))
        name = posixpath.relpath(path, self._root)
        return next((name + ending for ending in endings if name + ending in self._files), None)

    def _module(self, folder: str, dotted: str) -> str | None:
        places = dict.fromkeys((folder, self._side.folder, f"{self._side.folder}/src", "."))
        path, endings = dotted.lstrip(".").replace(".", "/"), (".py", "/__main__.py")
        return next(filter(None, (self._file(place, path, endings) for place in places)), None)

    def _started_by(self, line: str, folder: str) -> Iterator[str]:
        """The scripts that a shell's line starts, and the settings that it names. What it hands to them is not."""
        at_the_start, previous = True, ""
        for word in shell_words(line):
            option, _, value = word.partition("=") if word.startswith("--") else (previous, "", word)
            self._side.uses_make |= last_part(word) in _MAKES
            if previous == "cd":
                folder = posixpath.join(folder, word)
            elif option in _SETTING_OPTIONS and value and (setting := self._file(folder, value)):
                yield setting
            elif at_the_start and re.fullmatch(r"-\w*c", previous) and " " in word:
                yield from self._started_by(word, folder)
            elif at_the_start and (
                found := self._module(folder, word) if previous == "-m" else self._file(folder, word)
            ):
                yield found
                at_the_start = False
            elif set(word) <= set("&|;("):
                at_the_start = True
            elif not _STARTS_ANOTHER.fullmatch(last_part(word)) and not _STARTS_ANOTHER.fullmatch(word):
                at_the_start = False
            previous = word

    def _hooks_in(self, text: str, folder: str) -> Iterator[str | None]:
        yield from (self._module(folder, name) for name in _PLUGINS.findall(text))
        for word in re.findall(r"""['"]([^'"]+)['"]""", " ".join(_SETUP_FILES.findall(text))):
            yield self._file(folder, word.replace("<rootDir>", "."), _ENDINGS) or self._module(folder, word)

    def _named_in(self, name: str) -> Iterator[str | None]:
        """The scripts, hooks, helpers and data that one file of the original side names, with `None`s among them.

        A script may well start the code under test, and a test imports it. So a file counts only if it looks the part.
        """
        text, folder, path = text_of(self._root / name), posixpath.dirname(name) or ".", self._root / name
        if path.is_symlink() and (RUNNER_FILE.match(last_part(name)) or TEST_FILE.match(last_part(name))):
            yield self._file(".", str(path.resolve()))
        if self._side.steers_the_runner(name):
            yield from self._hooks_in(text, folder)
            lines = re.findall(r'": "(.*)"', text) if name.endswith(".json") else text.splitlines()
            places = dict.fromkeys((folder, self._side.folder))
            for script in {found for line in lines for place in places for found in self._started_by(line, place)}:
                is_about_tests = re.search(r"(?:\b|_)(?:tests?|checks?|ci)(?:\b|_)", script) and script.endswith("sh")
                is_sourced = re.search(rf"(?m)(?:^|\s)(?:\.|source) +\S*{re.escape(last_part(script))}", text)
                if is_about_tests or is_sourced or _RUNS_TESTS.search(text_of(self._root / script)):
                    yield script
        is_setting = RUNNER_FILE.match(last_part(name)) and ".config." in name
        for found in self._imported_by(name, text):
            if found not in self._side.named and (is_setting or self._is_helper(found)):
                yield found
        for word in _DATA_NAMED.findall(text) if TEST_FILE.match(last_part(name)) or "conftest" in name else ():
            alike = self._by_last_part.get(last_part(word), [])
            only_one = alike[0] if len(alike) == 1 else None
            if data := self._file(folder, word) or self._file(self._side.folder, word) or only_one:
                self._side.mentioned.add(data)
                yield data if _CASES_NAME.search(last_part(data)) else None

    def _imported_by(self, name: str, text: str) -> Iterator[str]:
        folder = posixpath.dirname(name) or "."
        for dotted, relative in _IMPORTED.findall(text):
            if found := self._module(folder, dotted) if dotted else self._file(folder, relative, _ENDINGS):
                yield found

    def _is_helper(self, name: str) -> bool:
        """Whether a module that the tests import serves them, and is not the code that they test."""
        text, stem = text_of(self._root / name), last_part(name).partition(".")[0]
        functions = (found[0] for found in _FUNCTION.finditer(text)) if _HELPERS_NAME.search(last_part(name)) else ()
        only_asserts = any(_ASSERTS.search(body) and not _RETURNS.search(body) for body in functions)
        if not (only_asserts or _HELPS_TESTS.search(text) or _STAND_INS_NAME.fullmatch(last_part(name))):
            return False
        its_tests = (f"test_{stem}.", f"{stem}_test.", f"{stem}.test.", f"{stem}.spec.")
        if any(other.startswith(its_tests) for other in self._by_last_part):
            return False
        code = (n for n in self._files - {name} if n.endswith(_CODE) and not self._side.has(n, self._root))
        users = ((n, found) for n in code if stem in (found := text_of(self._root / n)))
        return not any(name in self._imported_by(*user) and not _HELPS_TESTS.search(user[1]) for user in users)

    def _defining(self, test: Test) -> str | None:
        """The file that has this test. A docstring's or a linter's is the code itself, and is not meant."""
        if file := self._file(self._side.folder, test.group):
            return file
        folder = test.group.removesuffix(test.name).replace(".", "/")
        if not test.name.endswith(".py") and (page := self._file(self._side.folder, folder + test.name)):
            return page if page.endswith((".rst", ".md", ".txt")) else None
        parts = test.group.split(".")
        modules = (self._module(".", ".".join(parts[:length])) for length in range(len(parts), 0, -1))
        module, function = next(filter(None, modules), None), re.escape(test.name.partition("[")[0])
        return module if module and re.search(rf"\bdef {function}\(", text_of(self._root / module)) else None

    def add(self, command: str, tests: Iterable[Test]) -> None:
        """Add the files that the command and the reported tests name, then what those name, and so on."""
        side, one_of_each = self._side, {test.group: test for test in tests if test.group}
        test_files = {name for test in one_of_each.values() if (name := self._defining(test))}
        for name in test_files | {name for name in self._files if TEST_FILE.match(last_part(name))}:
            parts = name.split("/")[:-1]
            side.folders |= {
                "/".join(parts[: n + 1]) for n, part in enumerate(parts) if PERHAPS_TEST_FOLDER.match(part)
            }
        side.named |= {name for name in test_files if not side.has(name, self._root)}
        side.named |= {*self._started_by(command, side.folder), *filter(None, self._hooks_in(command, side.folder))}
        read: set[str] = set()
        while unread := side.among(self._files - read, self._root):
            read.update(unread)
            found = {other for name in unread if self._may_name_others(name) for other in self._named_in(name) if other}
            side.named |= {name for name in found if not side.has(name, self._root) or name.endswith("sh")}
        side.mentioned = {name for name in side.mentioned if not side.has(name, self._root)}

    def _may_name_others(self, name: str) -> bool:
        return self._side.steers_the_runner(name) or name.endswith(_CODE)
