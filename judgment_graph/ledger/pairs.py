"""Comparison pairs: two real runs, and hypotheses about why they differ."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from judgment_graph._util.validation import nonblank
from judgment_graph.ledger.entries import classification, optional
from judgment_graph.ledger.files import Document, LedgerFiles
from judgment_graph.ledger.records import Entry, run_identity
from judgment_graph.ledger.values import as_list, as_mapping

_TEXT_CHARS, _SUPPORTERS_LISTED = 4_000, 5


def _texts(name: str, value: object) -> list[str]:
    if not (items := as_list(value)):
        raise ValueError(f"{name} needs at least one item.")
    return [nonblank(f"An item of {name}", item, _TEXT_CHARS) for item in items]


def _hypothesis(given: object) -> Document:
    if not isinstance(given, Mapping):
        raise ValueError(f"A hypothesis is a mapping with hypothesis and competing_hypotheses, got {given!r}.")
    return {
        **given,
        "hypothesis": nonblank("hypothesis", given.get("hypothesis"), _TEXT_CHARS),
        "competing_hypotheses": _texts("competing_hypotheses", given.get("competing_hypotheses")),
        "confidence_at_capture": "low",
    }


def pair_fields(
    files: LedgerFiles,
    domain: str,
    runs: tuple[Any, Any],
    differences: Any,
    hypotheses: Any,
    notes: str | None,
    source: str | None,
) -> Document:
    """Check and redact a new pair, and return its fields. Nothing is written."""
    run_a, run_b = ({"ref": run} if isinstance(run, str) and run.strip() else run for run in runs)
    if not all(isinstance(run, Mapping) and run for run in (run_a, run_b)):
        raise ValueError("run_a and run_b are each a reference, or a mapping such as {'ref': 'runs/41'}.")
    if run_identity(dict(run_a)) == run_identity(dict(run_b)):
        raise ValueError("run_a and run_b are the same run.")
    if not as_list(hypotheses):
        raise ValueError("diagnostic_hypotheses needs at least one item.")
    said = {
        "run_a": run_a,
        "run_b": run_b,
        "observed_differences": _texts("observed_differences", differences),
        "diagnostic_hypotheses": [_hypothesis(item) for item in as_list(hypotheses)],
        "corroboration": {"status": "single_pair", "supporting_pair_ids": []},
        "injection_status": "plausible",
        "notes": optional("notes", notes, _TEXT_CHARS),
    }
    kind = classification(files, "comparison_pair", source, domain)
    head = {"kind": "comparison_pair", "classification": kind, "pattern_membership": None}
    fields: Document = head | files.clean(json.loads(json.dumps(said, default=str)))
    return fields


def corroborate(files: LedgerFiles, entries: Sequence[Entry], key_of: Callable[[str], str]) -> None:
    """Update which pairs support each other: those with one cause and no run in common.

    A status that a person set is left alone.
    """
    pairs = [e for e in entries if e.runs and e.state != "archived" and e.injection_status != "rejected"]
    by_cause = defaultdict(list)
    for pair in pairs:
        if pair.cause:
            by_cause[key_of(pair.cause)].append(pair)
    for pair in pairs:
        peers = by_cause[key_of(pair.cause)] if pair.cause else []
        support = list(islice((p.id for p in peers if set(p.runs).isdisjoint(pair.runs)), _SUPPORTERS_LISTED))
        set_by_hand = pair.injection_status == "corroborated" and not pair.supported_by
        if support == pair.supported_by or set_by_hand:
            continue
        _, data = files.find(pair.id, [pair.state])
        found = {"status": "corroborated" if support else "single_pair", "supporting_pair_ids": support}
        files.update_entry(
            pair,
            corroboration=as_mapping(data.get("corroboration")) | found | {"detected_pair_ids": support},
            injection_status="corroborated" if support else "plausible",
        )
