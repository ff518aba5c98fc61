"""Asking a panel of models for edits, all at once and each on its own."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from judgment_graph._util import tasks
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import clip, tagged_json
from judgment_graph.llm.json_call import NoUsableReply, ask_for_json
from judgment_graph.llm.models import Endpoints, endpoints, name_of, object_schema
from judgment_graph.llm.usage import metering
from judgment_graph.prompts import Prompts
from judgment_graph.refining.candidates import FileSet, read_candidate
from judgment_graph.refining.memory import Cost
from judgment_graph.refining.replays import cost_of
from judgment_graph.refining.run import Json
from judgment_graph.refining.settings import Settings

MAX_PROPOSERS = 8
SHOWN, EXAMPLES = 10, 3
"""How many findings a proposer sees, and how many examples of each."""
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


def prompt_for(
    prompts: Prompts,
    settings: Settings,
    files: FileSet,
    findings: list[Json],
    rejected_edits: list[Json],
    cases: Sequence[Json],
) -> str:
    """The proposers' prompt.

    `cases` are the failing ones that it may see. They follow the findings, so a replaced prompt has them too.
    """
    # The files go unescaped, since `before` is quoted from them. No text can hold its own hash, so none ends its tag.
    tag = f"file-{files.version[:12]}"
    keys = ("key", "kind", "count", "title", "detail")
    shown = [
        {key: f[key] for key in keys} | ({"examples": f["examples"][:EXAMPLES]} if f.get("examples") else {})
        for f in findings[:SHOWN]
    ]
    failing = [prompts.render("failing", cases="\n".join(tagged_json("case", case) for case in cases))] if cases else []
    rejected = [
        tagged_json("rejected", {"file": e["file"], "after": clip(e["after"], 300)}) for e in rejected_edits[:SHOWN]
    ]
    at_least = f"{settings.max_bytes} bytes or, if that is more, " if settings.room_for_one_edit else ""
    return prompts.render(
        "propose",
        findings="\n".join([*(tagged_json("finding", finding) for finding in shown), *failing]),
        rejected="\n".join(["Do not repeat these edits, which were rejected:", *rejected]) if rejected else "",
        files="\n\n".join(
            f"<{tag} name={json.dumps(name, ensure_ascii=False)}>\n{text}</{tag}>" for name, text in files.texts.items()
        ),
        max_edits=settings.max_edits,
        max_bytes=settings.max_bytes,
        max_growth=f"{at_least}{settings.max_total_growth:.0%}",
    )


class Proposers:
    def __init__(self, models: Any, settings: Settings, prompts: Prompts) -> None:
        listed = models if isinstance(models, list | tuple) else [] if models is None else [models]
        distinct: Sequence[Any] = list({m if isinstance(m, str) else id(m): m for m in listed}.values())
        if len(distinct) > MAX_PROPOSERS:
            raise ValueError(f"There are {len(distinct)} proposers; the limit is {MAX_PROPOSERS}.")
        names = [name_of(model) for model in distinct]
        self._prompts = prompts
        labels = [f"{name} {n}" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]
        self.models = {
            label: endpoints(model, settings.model_options, _SCHEMA, None, ())
            for label, model in zip(labels, distinct, strict=True)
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
        return tasks.together([self._ask(name, model, prompt) for name, model in self.models.items()])
