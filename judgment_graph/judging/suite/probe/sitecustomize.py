"""Python loads this as it starts in a project's copy. It turns an editable install from the project to that copy.

Otherwise the original tests would import the agent's test helpers and hooks, which are still in the project.
"""

from __future__ import annotations

import os
import sys
from importlib import machinery, util
from typing import Any

_ROOT, _COPY = os.environ.get("JUDGMENT_ROOT", ""), os.environ.get("JUDGMENT_COPY", "")


def _in_the_copy(path: str) -> str:
    real = os.path.realpath(path) if os.path.isabs(path) else path
    if not (real + os.sep).startswith(_ROOT + os.sep):
        return path
    return path if os.path.realpath(_COPY + real) == real else _COPY + real  # An environment is linked, not copied.


class _Finder:
    """Stands before the finders that some editable installs add in place of a path."""

    def __init__(self, others: list[Any]) -> None:
        self._others = others

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = next(filter(None, (other.find_spec(name, path, target) for other in self._others)), None)
        if spec is None or not spec.origin or (moved := _in_the_copy(spec.origin)) == spec.origin:
            return spec
        if not os.path.exists(moved):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return util.spec_from_file_location(name, moved)


def _start() -> None:
    sys.path[:] = map(_in_the_copy, sys.path)
    finders: list[Any] = sys.meta_path
    after_paths = finders.index(machinery.PathFinder) + 1
    finders.insert(after_paths, _Finder([finder for finder in finders[after_paths:] if hasattr(finder, "find_spec")]))
    # Python loads only one module of this name, and the project or its environment may have its own.
    elsewhere = [path for path in sys.path if path != os.path.dirname(__file__)]
    if (spec := machinery.PathFinder.find_spec("sitecustomize", elsewhere)) and spec.loader:
        spec.loader.exec_module(util.module_from_spec(spec))


if _ROOT and _COPY:
    _start()
