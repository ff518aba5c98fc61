"""The work that a judge sees with no set-up: the structured response, and the files that a deep agent wrote."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from judgment_graph.deciding.judgment import Judgment

RESPONSE, FILES = "structured_response", "files"
_NOT_WORK = ("/conversation_history/", "/large_tool_results/", "/blobs/")
"""Where a deep agent puts parts of its conversation, earlier goals included."""


def _files(state: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    files = state.get(FILES)
    return {
        path: file
        for path, file in (files.items() if isinstance(files, Mapping) else ())
        if isinstance(file, Mapping) and "content" in file and not any(part in str(path) for part in _NOT_WORK)
    }


def _version(path: str, file: Mapping[str, Any]) -> str:
    return hashlib.sha256(ascii([path, file.get("modified_at"), file["content"]]).encode()).hexdigest()[:12]


def _text(file: Mapping[str, Any]) -> str:
    content = file["content"]
    if file.get("encoding") == "base64":
        return f"[A binary file of about {len(content) * 3 // 4:,} bytes.]"
    return "\n".join(map(str, content)) if isinstance(content, list) else str(content)


def files_at_start(state: Mapping[str, Any]) -> dict[str, Any]:
    """The field of a new goal's `run` by which the files that were already there are known."""
    versions = [_version(path, file) for path, file in _files(state).items()]
    return {"files": versions} if versions else {}


def work_in(state: Mapping[str, Any], judgment: Judgment) -> dict[str, str]:
    """This goal's structured response, as JSON under the name `RESPONSE`, and the files written for it."""
    old, work = set(judgment["run"].get("files", ())), {}
    if (response := state.get(RESPONSE)) is not None:
        work[RESPONSE] = json.dumps(to_jsonable_python(response, fallback=str), ensure_ascii=False)
    return work | {str(path): _text(file) for path, file in _files(state).items() if _version(path, file) not in old}
