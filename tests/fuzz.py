"""Fuzz targets for our parsers: `python -m tests.fuzz TARGET [-max_total_time=180 ...]`, after `pip install atheris`.

A target takes bytes. They are read as text, or as changes to a sound example, which reaches past the first check
far sooner. A target fails on any exception that its parser does not document, and on a result that breaks a rule.
"""

import copy
import importlib
import io
import json
import logging
import sys
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

ODD = [
    *(None, True, False, 0, -1, 2, 1.5, 10**30, 1e308, float("nan"), float("inf"), [], {}, [[]], [{}], [None]),
    *("", " ", "\0", "\r", "\r\n", "\ud800", "\x85", "\u2028", "\ufeff", "é", "😀", "²", "../x", "/", "x" * 5000),
    *("1e999", "1e-320", "9" * 400, "0001-01-01", "9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00"),
]


def words_of(value):
    if isinstance(value, dict):
        return [*value, *words_of(list(value.values()))]
    return [word for item in value for word in words_of(item)] if isinstance(value, list) else [value]


class Draw:
    def __init__(self, data):
        self._data = io.BytesIO(data)

    def number(self, limit):
        return int.from_bytes(self._data.read(1 + (limit > 256))) % limit

    def pick(self, options):
        return options[self.number(len(options))]

    def rest(self):
        return self._data.read()

    def text(self):
        return self._data.read(self.number(64)).decode("utf-8", "replace")

    def value(self, words, depth=0):
        kind = self.number(6 if depth < 3 else 4)
        if kind == 4:
            return [self.value(words, depth + 1) for _ in range(self.number(4))]
        if kind == 5:
            return {str(self.pick(words)): self.value(words, depth + 1) for _ in range(self.number(4))}
        if kind == 3:
            return f"{self.pick(words)}{self.text()}{self.pick(ODD)}"
        return self.text() if kind == 2 else copy.deepcopy(self.pick([ODD, words][kind]))

    def changed(self, example, more_words=()):
        root, words = [copy.deepcopy(example)], [*words_of(example), *more_words]
        for _ in range(self.number(5)):
            parent, key = self.pick(list(places(root)))
            change = self.number(4)
            if change == 0 and parent is not root:
                del parent[key]
            else:
                parent[str(self.pick(words)) if change == 1 and isinstance(parent, dict) else key] = self.value(words)
        return root[0]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def require_storable(value):
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()


VERDICT = {
    "issue": "Is it done?",
    "affirm_evidence": ["It ran."],
    "deny_evidence": [],
    "criteria": [{"number": 1, "met": True, "reason": "Yes."}, {"criterion": "Short", "met": True}],
    "status": "met",
    "reason": "Done.",
}


def verdicts(data):
    from judgment_graph import VerdictParseError
    from judgment_graph.judging.parsing import parse_verdict
    from judgment_graph.llm.json_objects import find_objects

    draw = Draw(data)
    criteria = draw.pick([(), ("Right", "Short")])
    if draw.number(2):
        reply = draw.rest().decode("utf-8", "replace")
    else:
        more = ("satisfied", "final_judgement", "unmet", "blocked", "<think>", "</think>", "```json")
        parts = (draw.text() + json.dumps(draw.changed(VERDICT, more)) for _ in range(1 + draw.number(2)))
        reply = "".join(parts) + draw.text()
    assert all(isinstance(found, dict) for found in find_objects(reply).objects)
    with suppress(VerdictParseError):
        verdict = parse_verdict(reply, criteria=criteria)
        require_storable(verdict.to_json())
        assert not verdict or [item.met for item in verdict.criteria] == [True] * len(criteria)
    with suppress(VerdictParseError):
        assert not parse_verdict(reply, criteria=criteria, transcript=reply), "a quotation passed as the judge's own"


EDITS = [
    {"file": "prompt.md", "op": "replace", "anchor": "Top", "before": "Be kind.", "after": "Hi.", "addresses": ["k"]},
    {"file": "old.txt", "op": "append", "after": "Two\nlines", "addresses": "k"},
    {"file": "intent.yaml", "op": "replace", "before": "Help", "after": "Serve", "addresses": ["k"]},
    {"file": "tools.json", "op": "replace", "before": "1", "after": "2", "addresses": ["k"]},
]
FILES = {
    "prompt.md": ("Be kind.\r\nBe brief.\rBe right.\n" + "More.\r\n" * 20, "utf-16-le"),
    "old.txt": ("Café\n" * 20, "cp1252"),
    "intent.yaml": ("goal: Help\nlessons:\n" + "- Smile\n" * 20, "utf-8"),
    "tools.json": ('{"limit": 1, "names": ["search", "fetch"]}', "utf-8-sig"),
}
ANSWERS = [
    ("escalation", {"action": "edit", "goal": "Go.", "criteria": ["Right"], "message": "Hi", "by": "ops"}),
    ("escalation", {"decisions": [{"type": "edit", "edited_action": {"name": "x", "args": {"criteria": '["a"]'}}}]}),
    ("approval", {"action": "edit", "fix": "Look it up.", "file": "prompt.md", "remember": False}),
    ("refinement", {"action": "edit", "edits": EDITS[:1]}),
    ("refinement", {"action": "edit", "edits": '[{"after": 1}]'}),
]


def _answer(draw):
    from judgment_graph.inbox.answers import read_answer

    form, example = draw.pick(ANSWERS)
    try:
        answer = read_answer(draw.changed(example, ("retry", "respond", "approve", "reject", "message")), form)
    except ValueError:
        return
    require_storable(answer.to_json())
    assert read_answer(answer.to_json(), form) == answer


def edits(data):
    from judgment_graph.refining.candidates import FileSet, Limits, read_candidate, try_edits
    from judgment_graph.storage.edits import TextFile

    draw = Draw(data)
    if draw.number(3) == 0:
        return _answer(draw)
    try:
        candidate = read_candidate(draw.changed({"id": "a", "proposer": "b", "rationale": "Why.", "edits": EDITS}))
    except ValueError:
        return None
    files = FileSet({name: TextFile(name, Path(name), *file) for name, file in FILES.items()})
    about = files, list(FILES), ["k"], Limits(4, 1200, 0.5, 0.3)
    tried = try_edits(candidate, *about)
    require_storable([tried.candidate, files.diff(tried.edited), tried.edited.hashes])
    assert len(tried.candidate["edits"]) + len(tried.candidate["dropped"]) == len(candidate["edits"])
    assert try_edits(tried.candidate, *about).edited.texts == tried.edited.texts, "what is applied is not what is shown"
    for name, file in tried.edited.files.items():
        assert files.files[name].checked(file.text) == file.text
    return None


@cache
def _ledger():
    """A workspace with a file of each kind, and the folder that must outlive it."""
    from judgment_graph import Workspace
    from tests.lessons import pattern_of

    folder = tempfile.TemporaryDirectory()
    workspace = Workspace.init(Path(folder.name, ".judgment"))
    ledger = workspace.ledger
    pattern = pattern_of(ledger, originated_from_tool="search")
    ledger.recommend(pattern.id)
    ledger.resolve(pattern.members[0], "Fixed.", held=False)
    ledger.pair("default", "a", "b", ["Slower"], [{"hypothesis": "Cache", "competing_hypotheses": ["Load"]}])
    paths = sorted(workspace.path.rglob("*.yaml"))
    return ledger, {path: path.read_bytes() for path in paths}, folder


def _restore(folder, sound):
    for path in Path(folder.name).rglob("*.yaml"):
        if path not in sound:
            path.unlink()
        elif path.read_bytes() != sound[path]:
            path.write_bytes(sound[path])


LEDGER_WORDS = (
    *("depth_weights", "confidence_cap", "freshness_half_lives", "archive_after_days", "editable_files", "expert"),
    *("fresh", "timestamp", "entry_id", "leo_domain_depth", "last_updated", "lifecycle", "entry_type", "days"),
)


def _changed_file(draw, sound):
    from judgment_graph.storage.yaml_files import dump_yaml, to_mapping

    path = draw.pick(list(sound))
    if draw.number(2):
        return path, dump_yaml(draw.changed(to_mapping(sound[path], path), LEDGER_WORDS)).encode()
    lines = sound[path].splitlines(keepends=True)
    at = draw.number(len(lines))
    lines[at] = draw.pick([b"", lines[at].partition(b":")[0] + b": "]) + draw.rest() + b"\n"
    return path, b"".join(lines)


def ledger_file(data):
    from judgment_graph.ledger.records import read_entry, read_pattern
    from judgment_graph.ledger.settings import read_settings
    from judgment_graph.storage.yaml_files import Damaged, to_mapping

    path, content = _changed_file(Draw(data), _ledger()[1])
    try:
        document = to_mapping(content, path)
    except Damaged:
        return
    settings, entry, pattern = read_settings(document, document, []), None, None
    with suppress(ValueError):
        entry = read_entry(document, "id", "codified")
    with suppress(ValueError):
        pattern = read_pattern(document, "id")
    require_storable([entry and vars(entry), pattern and vars(settings.as_of(pattern, datetime.now(UTC)))])


def ledger_folder(data):
    """It writes at every turn, so point TMPDIR at a folder in memory."""
    from judgment_graph.storage.yaml_files import Damaged

    ledger, sound, folder = _ledger()
    path, content = _changed_file(Draw(data), sound)
    try:
        path.write_bytes(content)
        ledger.validate(), ledger.entries(), ledger.patterns(), ledger.recommendations()
        require_storable(ledger.context("default", query="policy").text)
        with suppress(Damaged):
            ledger.detect()
    finally:
        _restore(folder, sound)


CALL = {"id": "c1", "type": "function", "function": {"name": "search", "arguments": '{"q": 1}'}}
CHECK = {"name": "tests", "status": "failed", "required": True, "detail": "E   ValueError: 3"}
TRANSCRIPTS = [
    [
        {"role": "user", "content": "Where is my order now?", "name": "ann", "at": "2026-01-05T09:00:00Z"},
        {"role": "assistant", "content": "Looking.", "tool_calls": [CALL], "timestamp": 1767603600},
        {"role": "tool", "tool_call_id": "c1", "content": '{"exit_code": 2, "error": {"message": "no", "code": 404}}'},
        ["user", "Where is my order now?"],
    ],
    [
        {"type": "ai", "content": [{"type": "tool_use", "id": "c1", "name": "run"}, {"type": "text", "text": "Hi"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "x", "is_error": True}]},
        {"type": "ai", "data": {"content": "Sorry.", "additional_kwargs": {"origin": "engine"}}},
        {"type": "function_call", "call_id": "c2", "name": "run", "arguments": "{"},
        {"type": "function_call_output", "call_id": "c2", "output": "Error: no\nexit code 1"},
        {"lc": 1, "type": "constructor", "id": ["langchain", "HumanMessage"], "kwargs": {"content": "Hi"}},
    ],
    {"id": "s1", "at": 1767603600, "success": False, "task": 1, "error": {"message": "HTTP 500"}, "messages": []},
    {
        "messages": [["ai", "Done."]],
        "judgment": {
            "status": "exhausted",
            "verdict": {"status": "unmet", "checks": [CHECK], "criteria": [{"criterion": "Short", "met": False}]},
            "run": {"error": {"text": "Boom"}},
        },
    },
]


def transcripts(data):
    from judgment_graph.refining.collecting import collect
    from judgment_graph.refining.findings import checked_findings
    from judgment_graph.refining.sessions import Window, read_transcripts, read_window

    draw = Draw(data)
    window = draw.pick([Window(exclude=("s",)), Window(last_sessions=1), read_window("2026-01-05", None)])
    given = [draw.changed(draw.pick(TRANSCRIPTS)) for _ in range(1 + draw.number(2))]
    try:
        sessions = read_transcripts(draw.pick([given, given[0]]))
    except ValueError:
        return
    findings = collect(sessions, window, tools=["search"], safe_replies=["Sorry."]).findings
    require_storable(findings)
    checked_findings(findings, str)  # As a run that is gated again does.


TARGETS = {
    verdicts: ["judging.parsing"],
    edits: ["refining.candidates"],
    ledger_file: ["ledger.settings", "storage.yaml_files"],
    ledger_folder: ["ledger.ledger"],
    transcripts: ["refining.collecting"],
}


def main(name, *options):
    import atheris

    [target] = (target for target in TARGETS if target.__name__ == name)
    with atheris.instrument_imports(include=["judgment_graph"]):
        for module in TARGETS[target]:
            importlib.import_module(f"judgment_graph.{module}")
    logging.disable()
    with tempfile.TemporaryDirectory() as corpus:
        Path(corpus, "verdict").write_text(f"\1\1<think>{{</think>```json\n{json.dumps(VERDICT)}\n```")
        atheris.Setup([sys.argv[0], corpus, "-max_len=600", "-len_control=0", "-timeout=20", *options], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
