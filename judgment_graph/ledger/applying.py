"""Carrying out an approved fix. Every step can be done again, so a kill at any point is cured by a second call."""

from __future__ import annotations

import re
from collections.abc import Collection

from judgment_graph.ledger import entries, recommendations
from judgment_graph.ledger.detection import detect
from judgment_graph.ledger.files import Document, LedgerFiles
from judgment_graph.ledger.recommendations import EDITS_A_FILE, Recommendation, read_recommendation
from judgment_graph.ledger.values import as_fixed, as_mapping, as_positive, as_texts, digest, slug
from judgment_graph.storage.changes import swap
from judgment_graph.storage.edits import Editable, has_hash
from judgment_graph.storage.yaml_files import parse_yaml


class NeedsNewDraft(ValueError):
    """A fix cannot be applied as drafted: the person saw no diff, or one for the file as it no longer is."""


def _keep_version(files: LedgerFiles, name: str, text: str, fix: Recommendation) -> int:
    """Keep the text that is about to be replaced, and return the number of the version that replaces it."""
    prefix = f"{slug(name)}-{digest(name)[:8]}_v"
    earlier = {data.get("replaced_by"): data for data in files.each("versions") if data["id"].startswith(prefix)}
    numbers = {by: int(as_positive(data.get("version")) or 1) for by, data in earlier.items()}
    number = numbers.get(fix.id) or max(numbers.values(), default=0) + 1
    if fix.id not in earlier:  # Two branches can reach the same number, and the fix tells their files apart.
        record = {"file": name, "version": number, "replaced": files.now, "replaced_by": fix.id}
        files.create("versions", f"{prefix}{number:04}_{digest(fix.id)[:8]}", record | {"text": files.clean(text)})
    return number + 1


def _edit_file(files: LedgerFiles, data: Document, fix: Recommendation, editable: Editable) -> Document:
    if fix.file is None:
        raise NeedsNewDraft(f"{fix.id} needs a file to edit, and none was chosen. Name one.")
    target, edit = editable.open(fix.file), data["edit"]
    written = has_hash(target.text, edit.get("after_sha256"))
    after = target.text if written else target.with_addition(fix.fix)
    if not has_hash(after, edit.get("after_sha256")):
        raise NeedsNewDraft(f"{fix.file} or the fix has changed since the diff was drafted, so nothing was written.")
    if not fix.diff:  # The file had this fix already.
        return {"file": fix.file}
    version = _keep_version(files, fix.file, target.text, fix)
    if not written:
        swap(editable, {fix.file: (target.text, after)})
    return {"file": fix.file, "version": version}


def _follow_up(files: LedgerFiles, fix: Recommendation) -> Document:
    owner = files.settings().owners.get(fix.capability_subtype or "")
    task = {"id": fix.id, "created": files.now, "status": "open", "domain": fix.domain, "owner": owner}
    files.create("follow_ups", fix.id, task | {"subtype": fix.capability_subtype, "task": fix.fix})
    return {"follow_up": fix.id, "owner": owner}


def _reassess(files: LedgerFiles, fix: Recommendation) -> Document:
    """Raise the baseline's version, and retire or rescope the patterns that the fix lists."""
    id = files.baseline_id(fix.domain)
    baseline = files.read("baselines", id) or {}
    if baseline.get("reassessed_by") != fix.id:
        _keep_version(files, f"baselines/{id}.yaml", files.text(files.name("baselines", id)), fix)
        version, found = re.subn(r"\d+$", lambda last: str(int(last[0]) + 1), str(baseline.get("version", "0.1")))
        raised = {"version": version if found else f"{version}.1", "updated": files.now, "reassessed_by": fix.id}
        baseline = files.logged(baseline, f"reassessed: {fix.fix}") | raised
        files.write("baselines", id, baseline)
    for pattern_id, fate in fix.reassessment.items():
        pattern = files.read("patterns", pattern_id) or {}
        if pattern.get("domain") != fix.domain:
            continue
        scope = as_mapping(pattern.get("scope")) | {"baseline_version": baseline["version"]}
        files.write(
            "patterns",
            pattern_id,
            pattern | ({"status": "retired"} if as_fixed(fate) == "retire" else {"scope": scope}),
        )
    return {"baseline_version": baseline["version"]}


def close_pattern(files: LedgerFiles, domain: str, id: str, reviewed: Collection[str], fix: str, **by: str) -> None:
    """Mark a pattern as addressed, and resolve the `reviewed` entries that were behind its fix.

    IVD's recommendations list no entries, and stand for them all.
    """
    detect(files, domain)
    with files.view() as view:
        members = [entry for entry in view.entries(domain) if entry.pattern_id == id]
    for member in members:
        if member.state in ("codified", "paired") and (member.id in reviewed or not reviewed):
            entries.resolve(files, member.id, "An approved fix was applied.", None, fix_applied=fix, **by)
    files.update("patterns", id, status="addressed", lifecycle="addressed", updated=files.now)


def apply(files: LedgerFiles, data: Document, editable: Editable) -> Recommendation:
    """Carry out an approved fix according to its type, and close its pattern. The caller holds the ledger's lock."""
    fix = read_recommendation(data)
    if fix.state == "applied":
        return fix
    if fix.state != "approved":
        raise ValueError(f"Only an approved recommendation can be applied, and {fix.id} is {fix.state}.")
    if "applied" not in data:
        if fix.fix_action_type in EDITS_A_FILE:
            done = _edit_file(files, data, fix, editable)
        else:
            done = _follow_up(files, fix) if fix.fix_action_type == "capability_addition" else _reassess(files, fix)
        data = data | {"applied": {"at": files.now, **done}}
        recommendations.save(files, data)
    if fix.draft_recipe_yaml:
        files.create("recipes", fix.id, as_mapping(parse_yaml(fix.draft_recipe_yaml, fix.id)))

    close_pattern(files, fix.domain, fix.source_pattern, fix.members, fix.fix, resolved_by_recommendation_id=fix.id)
    return recommendations.save(files, data | {"state": "applied"})


def rule_out(files: LedgerFiles, pattern_id: str, fix: str) -> None:
    """Note on a pattern that a fix must not be offered or told again. The caller holds the ledger's lock."""
    known = as_texts((files.read("patterns", pattern_id) or {}).get("ruled_out"))
    files.update("patterns", pattern_id, ruled_out=list(dict.fromkeys([*known, fix])))


def reopen_pattern(files: LedgerFiles, id: str) -> None:
    """Undo `close_pattern`'s status, once its fix has been taken back."""
    if (files.read("patterns", id) or {}).get("status") == "addressed":
        files.update("patterns", id, status="active", lifecycle=None, before_return=None, updated=files.now)
