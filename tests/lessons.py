"""Helpers for the ledger's tests."""

from datetime import UTC, datetime, timedelta

import yaml

from judgment_graph.workspace import files_of

FIELDS = {
    "expected_result": "Today's policy is quoted",
    "detected_via": "user_review",
    "diagnosed_cause": "The policy in the prompt is old",
    "proposed_fix": "Look the policy up.",
    "fix_action_type": "prompt_patch",
}
KEY = "sk-" + "Ab1" * 10


class Clock:
    def __init__(self):
        self.now = datetime(2026, 1, 5, tzinfo=UTC)

    def __call__(self):
        return self.now

    def skip(self, days):
        self.now += timedelta(days=days)


def codified(ledger, cause=FIELDS["diagnosed_cause"], count=1, fields=(), **capture):
    fields = FIELDS | {"diagnosed_cause": cause} | dict(fields)
    return [ledger.codify(ledger.capture(f"Mistake {n}.", **capture).id, **fields) for n in range(count)]


def pattern_of(ledger, cause=FIELDS["diagnosed_cause"], **options):
    [first, *_] = codified(ledger, cause, 3, **options)
    return next(pattern for pattern in ledger.detect() if first.id in pattern.members)


class Row:
    """A ledger file in a database, for the helpers below."""

    def __init__(self, file_store, name):
        self.read_bytes = lambda: file_store.content(name)
        self.write_text = lambda text, encoding="utf-8": file_store.replace(name, text.encode(encoding))


def file_of(workspace, id):
    file_store = files_of(workspace).file_store
    [name] = (name for name in file_store.everything() if name.name == f"{id}.yaml")
    return workspace.path / name if workspace.path else Row(file_store, name)


def load(path):
    return yaml.safe_load(path.read_bytes())


def edit(path, **changes):
    path.write_text(yaml.safe_dump(load(path) | changes, sort_keys=False, allow_unicode=True), "utf-8")


def configure(workspace, **settings):
    path = file_of(workspace, "config")
    edit(path, judgment_phase=load(path)["judgment_phase"] | settings)


def everything_in(folder):
    """Names and contents, the index's too."""
    return b"\n".join(bytes(path) + path.read_bytes() for path in folder.rglob("*") if path.is_file()).lower()
