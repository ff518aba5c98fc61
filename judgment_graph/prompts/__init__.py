"""The texts that we send to models. Each is a Markdown file here, and a user can replace it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TypeAlias

from judgment_graph._util.validation import nonblank
from judgment_graph.storage.files import decode_text

PromptSource: TypeAlias = Mapping[str, str | os.PathLike[str]] | str | os.PathLike[str] | None
MAX_PROMPT_CHARS = 50_000

# Without these, the agent would never see its goal.
_REQUIRED = {name: {"goal", "criteria"} for name in ("goal", "brief", "standing", "edited")} | {"lessons": {"lessons"}}


@cache
def _built_in() -> dict[str, Template]:
    return {
        file.name.removesuffix(".md"): Template(file.read_text("utf-8").strip())
        for file in files(__name__).iterdir()
        if file.name.endswith(".md")
    }


def _read(path: Path) -> str:
    try:
        return decode_text(path.read_bytes())[0].replace("\r\n", "\n").replace("\r", "\n")
    except (OSError, UnicodeError) as error:
        raise ValueError(f"Cannot read the prompt {path} as UTF-8 or UTF-16 text: {error}") from error


def _replacement(name: str, source: str | os.PathLike[str]) -> Template:
    if name not in _built_in():
        raise ValueError(f"There is no prompt named {name!r}. The prompts are {sorted(_built_in())}.")
    text = source if isinstance(source, str) else _read(Path(source))
    template = Template(nonblank(f"The prompt {name!r}", text, MAX_PROMPT_CHARS))
    used, known = set(template.get_identifiers()), set(_built_in()[name].get_identifiers())
    if unknown := used - known:
        raise ValueError(
            f"The prompt {name!r} uses ${min(unknown)}, but its placeholders are {sorted(known)}. "
            "Write $$ for a dollar sign."
        )
    if missing := _REQUIRED.get(name, set()) - used:
        raise ValueError(f"The prompt {name!r} must use ${min(missing)}.")
    return template


class Prompts:
    """The built-in prompts, overlaid with `{name: text or path}` or with a folder of `<name>.md` files."""

    def __init__(self, source: PromptSource = None) -> None:
        if isinstance(source, str | os.PathLike):
            if not Path(source).is_dir():
                raise ValueError(f"prompts must be a mapping or a folder, and {source} is not a folder.")
            source = {path.stem: path for path in Path(source).glob("*.md") if path.stem.lower() != "readme"}
        if source is not None and not isinstance(source, Mapping):
            raise TypeError(f"prompts must be a mapping or a folder, got {source!r}.")
        self._templates = _built_in() | {name: _replacement(name, text) for name, text in (source or {}).items()}

    def render(self, name: str, /, **values: object) -> str:
        """Fill the placeholders in one pass, so that a `$` in a value stays text."""
        return self._templates[name].safe_substitute(values).strip()
