"""A pytest plugin for the project's own test process, which may have an old Python and none of our dependencies.

It gives each pytest that a command starts a report of its own. And it notes whose code has a hand in the results,
because the code under test runs in the same process as the runner, and can rewrite it.
"""

from __future__ import annotations

import functools
import json
import os
import shutil
import sys
import sysconfig
import types
import uuid
from collections.abc import Iterator
from typing import Any

import pytest

_RUNNER = ("pytest", "_pytest", "pluggy", "unittest", "doctest")
_real = functools.lru_cache(maxsize=None)(os.path.realpath)
_STARTED_BY_A_TEST = bool(os.environ.get("PYTEST_CURRENT_TEST"))


def _parts_of_the_runner() -> dict[str, object]:
    """Its functions and its classes' methods, by name."""
    parts: dict[str, object] = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _RUNNER and module is not None:
            for key, value in list(vars(module).items()):
                parts[f"{name}.{key}"] = value
                if type(value) is not types.ModuleType and issubclass(type(value), type) and value.__module__ == name:
                    parts.update((f"{name}.{key}.{inner}", member) for inner, member in vars(value).items())
    parts = {name: part.__func__ if type(part) in (classmethod, staticmethod) else part for name, part in parts.items()}  # type: ignore[attr-defined]
    return {name: part for name, part in parts.items() if callable(part) or type(part) is property}


def _file_of(part: object) -> str:
    """Where a function was written, or nothing if that cannot be told."""
    code = getattr(part.fget if type(part) is property else part, "__code__", None)
    return _real(code.co_filename) if type(code) is types.CodeType and code.co_filename[:1] != "<" else ""


class _Watch:
    def __init__(self, config: pytest.Config, name: str) -> None:
        self._config, self._name = config, name
        self._at_first = {
            name: (part, getattr(part, "__code__", None)) for name, part in _parts_of_the_runner().items()
        }
        self._replaced: dict[str, str] = {}
        self._plugins: set[str] = set()
        self._calls: dict[str, tuple[Any, Any]] = {}
        self._write(None)

    def _write(self, notes: object) -> None:
        with open(f"{self._name}.json", "w", encoding="utf-8") as file:
            json.dump(notes, file)

    def _look(self) -> None:
        own = [sysconfig.get_path("stdlib"), *(vars(sys.modules[name])["__path__"][0] for name in _RUNNER[:3])]
        folders = [os.path.realpath(folder) + os.sep for folder in own]

        def is_foreign(file: str) -> bool:
            inside = [file[len(folder) :] for folder in folders if file.startswith(folder)]
            return all(rest.startswith("site-packages") for rest in inside)

        for name, part in _parts_of_the_runner().items():
            file, (first, code) = _file_of(part), self._at_first.get(name, (part, getattr(part, "__code__", None)))
            is_swapped = first is not part or code is not getattr(part, "__code__", None)
            if is_foreign(file) if file else is_swapped:
                self._replaced[name] = file
        manager = self._config.pluginmanager
        for hook in vars(manager.hook).values():
            files = (_file_of(implementation.function) for implementation in hook.get_hookimpls())
            self._plugins.update(file for file in files if file and is_foreign(file))

    def pytest_collection_finish(self) -> None:
        self._look()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: Any) -> Iterator[None]:
        outcome: Any = yield
        if call.when == "call":  # The latest call counts, since a plugin may run a flaky test again.
            self._calls[item.nodeid] = (call.excinfo is not None, outcome.get_result())

    def pytest_unconfigure(self) -> None:
        self._look()
        report = self._config.option.xmlpath
        if report and report != f"{self._name}.xml":
            report = os.path.join(self._config.invocation_params.dir, os.path.expanduser(os.path.expandvars(report)))
            if os.path.isfile(report):
                shutil.copyfile(report, f"{self._name}.xml")
        overruled = [test for test, (raised, result) in self._calls.items() if raised and result.passed]
        notes = {"replaced": self._replaced, "plugins": sorted(self._plugins), "overruled": overruled}
        self._write({**notes, "venv": sys.prefix if sys.prefix != sys.base_prefix else None})


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    folder = os.environ.get("JUDGMENT_REPORTS")
    if not folder or _STARTED_BY_A_TEST or os.environ.get("PYTEST_CURRENT_TEST") or hasattr(config, "workerinput"):
        return
    name = os.path.join(folder, f"pytest-{uuid.uuid4().hex}")
    if not config.option.xmlpath or config.option.xmlpath.startswith(folder):
        config.option.xmlpath = f"{name}.xml"
    config.option.maxfail = 0  # Every test is counted, even under `-x`.
    config.pluginmanager.register(_Watch(config, name), "judgment-watch")
