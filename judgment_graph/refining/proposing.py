"""Asking a panel of models for edits, all at once and each on its own."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from judgment_graph._util import tasks
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import clip
from judgment_graph.llm.json_call import NoUsableReply, ask_for_json
from judgment_graph.llm.models import Endpoints, endpoints, object_schema
from judgment_graph.llm.usage import metering
from judgment_graph.prompts import Prompts
from judgment_graph.refining.candidates import FileSet, read_candidate
from judgment_graph.refining.memory import Cost
from judgment_graph.refining.replays import cost_of
from judgment_graph.refining.run import Json
from judgment_graph.refining.settings import Settings

MAX_PROPOSERS = 8
_SHOWN = 10
_TEXT = {"type": "string"}
_EDIT = object_schema(
    file=_TEXT,
    op={"type": "string", "enum": ["replace", "append"]},
    before=_TEXT,
    after=_TEXT,
    addresses={"type": "array", "items": _TEXT},
)
_SCHEMA = {"title": "Proposal", "description": "Edits to the files."} | object_schema(
    rationale=_TEXT, edits={"type": "array", "items": _EDIT}
)


def _name(model: object) -> str:
    names = (getattr(model, key, None) for key in ("name", "model_name", "model"))
    return next(name for name in (model, *names, type(model).__name__) if isinstance(name, str) and name)


def _tagged(tag: str, fields: Json) -> str:
    """As JSON with no `<` in it, so that a key can be copied exactly and nothing in it can close the tag."""
    return f"<{tag}>" + json.dumps(fields, ensure_ascii=False).replace("<", "\\u003c") + f"</{tag}>"


def prompt_for(prompts: Prompts, settings: Settings, files: FileSet, findings: list[Json], old: list[Json]) -> str:
    # The files go unescaped, since `before` is quoted from them. No text can hold its own hash, so none ends its tag.
    tag = f"file-{files.version[:12]}"
    shown = ({key: f[key] for key in ("key", "kind", "count", "title", "detail")} for f in findings[:_SHOWN])
    rejected = [_tagged("rejected", {"file": e["file"], "after": clip(e["after"], 300)}) for e in old[:_SHOWN]]
    return prompts.render(
        "propose",
        findings="\n".join(_tagged("finding", finding) for finding in shown),
        rejected="\n".join(["Do not repeat these edits, which were rejected:", *rejected]) if rejected else "",
        files="\n\n".join(f"<{tag} name={json.dumps(name)}>\n{text}</{tag}>" for name, text in files.texts.items()),
        max_edits=settings.max_edits,
        max_bytes=settings.max_bytes,
        max_growth=f"{settings.max_total_growth:.0%}",
    )


class Proposers:
    def __init__(self, models: Any, settings: Settings, prompts: Prompts) -> None:
        listed = models if isinstance(models, list | tuple) else [] if models is None else [models]
        distinct: Sequence[Any] = list({m if isinstance(m, str) else id(m): m for m in listed}.values())
        if len(distinct) > MAX_PROPOSERS:
            raise ValueError(f"There are {len(distinct)} proposers; the limit is {MAX_PROPOSERS}.")
        names = [_name(model) for model in distinct]
        self._prompts = prompts
        self.models = {
            f"{name} {n + 1}" if names.count(name) > 1 else name: endpoints(
                m, settings.model_options, _SCHEMA, None, ()
            )
            for n, (name, m) in enumerate(zip(names, distinct, strict=True))
        }

    def _ask(self, name: str, model: Endpoints, prompt: str) -> Steps[tuple[Json | str, Cost]]:
        def read(reply: Json) -> Json:
            return read_candidate({key: reply.get(key) for key in ("rationale", "edits")}, name)

        with metering() as meter:
            try:
                return (yield from ask_for_json(model, self._prompts, prompt, read, "propose")), cost_of(meter)
            except NoUsableReply as error:
                return f"{name}: {error}", cost_of(meter)

    def ask(self, prompt: str) -> Steps[list[tuple[Json | str, Cost]]]:
        """For each model, its candidate or why there is none, and what it cost."""
        asked = []
        try:
            for name, model in self.models.items():
                asked.append((yield from tasks.start(self._ask(name, model, prompt))))
            while waiting := [task for task in asked if not task.done()]:
                yield from tasks.wait_for_any(waiting, 60)
            return [task.result() for task in asked]
        finally:
            yield from tasks.cancel_all([task for task in asked if not task.done()])
