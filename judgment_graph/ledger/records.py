"""Entries and patterns as we read them, whether a tool wrote the file or a person followed IVD's templates."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from judgment_graph.ledger.values import (
    DEPTHS,
    FIVE_FIELDS,
    STATES,
    as_fixed,
    as_flag,
    as_list,
    as_mapping,
    as_notes,
    as_positive,
    as_text,
    as_texts,
    cause_key,
    digest,
    stamp_of,
)

Record = TypeVar("Record")
MARKS, MARKS_FORMAT = "marks", 1
"""The folder that says which lessons are enforced or retired."""
_MARKED = ("enforced", "enforced_by", "retired", "retired_by")
FROM_A_PERSON = (None, "author_intuition", "audience", "peer_review")
_LATER_EVENTS = ("resolved", "archived", "rejected")
_OPEN_STATUSES = (None, "active", "open", "recommendation_pending", "re_emerged")


@dataclass(frozen=True)
class Entry:
    """One record in the ledger: a correction, or a comparison pair.

    Attributes:
        id: Its file's name, without `.yaml`.
        state: `raw`, `codified`, `paired`, `resolved` or `archived`.
        kind: `correction` or `comparison_pair`.
        created: When it was recorded, in UTC and ISO form. Empty if its file has no readable time.
        domain: The kind of work that it is about.
        source: Who wrote it, such as `author_intuition` or `runtime`. A pair may have none.
        agent: The agent that it is about, or `None` for every agent in the domain.
        model: The model that the agent ran on.
        scope: The system or component that it is about.
        depth: How well its author knows the domain, or `None` to use the baseline's.
        originated_from_tool: The tool that caused the mistake.
        raw_correction: The correction as it was captured.
        goal: The goal that was at work, if it came from an answer to a question.
        codified: The five fields, with `by` and `capability_subtype` if it has them. `None` until it is codified.
        pattern_id: The pattern that it belongs to.
        resolution: `outcome`, `held`, `fix_applied`, `fixed_by_tool`, `source` and `resolved_at`, once it is resolved.
        last_active: When it was last captured or codified, as the file has it. Resolving makes no cause fresher.
        question_id: The question whose answer it came from.
        runs: For a pair, what identifies each of its two runs.
        hypotheses: For a pair, the text of each hypothesis.
        injection_status: For a pair, `plausible`, `corroborated` or `rejected`.
        supported_by: For a pair, the ids of up to five pairs that corroborate it.
        by: Who gave it, if they were named.
        enforced: Whether the judge holds goals to it.
        enforced_by: Who decided that.
        retired: Whether a person has taken it back, or replaced it. It is then not told, and joins no pattern.
        replaced_by: The id of the lesson that superseded it.
    """

    id: str
    state: str
    kind: str
    created: str
    domain: str
    source: str | None
    agent: str | None
    model: str | None
    scope: str | None
    depth: str | None
    originated_from_tool: str | None
    raw_correction: str | None
    goal: str | None
    codified: dict[str, str] | None
    pattern_id: str | None
    resolution: dict[str, Any] | None
    last_active: str
    question_id: str | None
    runs: list[str]
    hypotheses: list[str]
    injection_status: str | None
    supported_by: list[str]
    # Rows that 0.1.0 indexed lack these.
    by: str | None = None
    enforced: bool = False
    enforced_by: str | None = None
    retired: bool = False
    replaced_by: str | None = None

    @property
    def cause(self) -> str | None:
        """The diagnosed cause, or `None` until it is codified."""
        return (self.codified or {}).get("diagnosed_cause")

    @property
    def from_a_person(self) -> bool:
        """Whether a person wrote it, and not an agent, a tool or a judge."""
        return self.source in FROM_A_PERSON

    @property
    def is_lesson(self) -> bool:
        """Whether agents may be shown it as a correction. What no person wrote must be codified first."""
        if self.retired:
            return False
        if self.state == "raw":
            return self.from_a_person and bool(self.raw_correction)
        return self.kind == "correction" and (self.enforced or self.state != "archived") and bool(self.cause)

    @property
    def happened(self) -> str:
        """When it was given, in UTC and ISO form, or empty. Codifying an old correction makes it no newer."""
        return self.created or stamp_of(self.last_active)

    @property
    def failed_fix(self) -> str | None:
        """The fix that was tried and did not hold, or `None`."""
        resolution = self.resolution or {}
        if resolution.get("held") is not False:
            return None
        applied: str | None = resolution.get("fix_applied") if resolution.get("source") in FROM_A_PERSON else None
        return applied or (self.codified or {}).get("proposed_fix")


def resolved_at(entry: Entry) -> str:
    """When it was resolved, or empty if it is in another state."""
    return (entry.resolution or {}).get("resolved_at", "") if entry.state == "resolved" else ""


def from_vars(kind: type[Record], fields: dict[str, Any]) -> Record:
    """Rebuild a record from its own `vars`. A frozen dataclass's constructor is too slow for hundreds in a read."""
    record = object.__new__(kind)
    vars(record).update(fields)
    return record


def is_pair(data: dict[str, Any]) -> bool:
    return as_fixed(data.get("kind") or data.get("entry_type")) == "comparison_pair"


def _codified(data: dict[str, Any]) -> dict[str, str] | None:
    given = as_mapping(data.get("codified")) or data
    fields = {key: as_text(given.get(key)) for key in (*FIVE_FIELDS, "by")}
    fields |= {key: as_fixed(given.get(key)) for key in ("fix_action_type", "capability_subtype")}
    return {key: value for key, value in fields.items() if value} or None


def _resolution(given: dict[str, Any]) -> dict[str, Any] | None:
    if not given:
        return None
    texts = {key: as_text(given.get(key)) for key in ("outcome", "fix_applied", "fixed_by_tool", "source")}
    return texts | {"held": as_flag(given.get("held")), "resolved_at": stamp_of(given.get("resolved_at"))}


def run_identity(run: object) -> str:
    """What tells one run of a pair from another: its `ref`, its text, or else a hash of its fields."""
    given = as_mapping(run)
    return as_text(given.get("ref")) or as_text(run) or digest(sorted(map(repr, given.items())))


def _state(data: dict[str, Any], folder: str) -> str:
    """The folder is the state, unless the file lacks what that state has and names an earlier one.

    A merge in git can put a new file in the folder to which another branch has moved all its neighbours.
    """
    named = as_fixed(data.get("state"))
    has = {"codified": _codified(data), "paired": is_pair(data), "resolved": data.get("resolution")}
    return named if named in ("raw", "codified", "paired") and not has.get(folder, True) else folder


def read_entry(data: dict[str, Any], id: str, folder: str) -> Entry:
    """Read an entry's YAML, in our form or IVD's. Raises `ValueError` if it has no classification."""
    pair, kind = is_pair(data), as_mapping(data.get("classification"))
    if not kind and "domain" not in data:
        raise ValueError("it has no classification")

    def classified(*keys: str) -> str | None:
        return next((text for key in keys for part in (kind, data) if (text := as_text(part.get(key)))), None)

    rows = [as_mapping(row) for row in as_list(data.get("changelog"))]
    times = [r.get("date") or r.get("timestamp") for r in rows if not str(r.get("change")).startswith(_LATER_EVENTS)]
    source = as_fixed(classified("source")) or (None if pair else "author_intuition")
    depth = as_fixed(data.get("domain_depth") or data.get("leo_domain_depth"))
    status = as_fixed(data.get("injection_status")) or "plausible"
    hypotheses = (as_mapping(item).get("hypothesis", item) for item in as_list(data.get("diagnostic_hypotheses")))
    return Entry(
        id=id,
        state=_state(data, folder),
        kind="comparison_pair" if pair else "correction",
        created=stamp_of(data.get("created")),
        domain=classified("domain") or "unknown",
        source="author_intuition" if source == "leo_intuition" else source,
        agent=classified("agent", "agent_class"),
        model=classified("model"),
        scope=classified("scope", "system_scope"),
        depth=depth if depth in DEPTHS else None,
        originated_from_tool=as_text(data.get("originated_from_tool")),
        raw_correction=as_text(data.get("raw_correction")),
        goal=as_text(data.get("goal")),
        codified=_codified(data),
        pattern_id=as_text(as_mapping(data.get("pattern_membership")).get("pattern_id")),
        resolution=_resolution(as_mapping(data.get("resolution"))),
        last_active=next((str(time) for time in (*reversed(times), data.get("created")) if stamp_of(time)), ""),
        question_id=as_text(data.get("question_id")),
        runs=[run_identity(data.get(side)) for side in ("run_a", "run_b")] if pair else [],
        hypotheses=as_texts(list(hypotheses)),
        injection_status=("rejected" if status == "refuted" else status) if pair else None,
        supported_by=as_texts(as_mapping(data.get("corroboration")).get("detected_pair_ids")),
        by=as_text(data.get("captured_by")),
    )


def read_marks(data: dict[str, Any]) -> dict[str, Any]:
    """The fields of an entry that its file in `MARKS` sets. Raises `ValueError` if that cannot be understood."""
    if (as_positive(data.get("format")) or MARKS_FORMAT) > MARKS_FORMAT:
        raise ValueError("a later release wrote it")
    if slips := [
        key for key in data if key not in _MARKED and str(key).strip().lower().startswith(("enforc", "retir"))
    ]:
        raise ValueError(f"it has the key {slips[0]!r}, and the keys are enforced and retired")
    flags = {key: as_flag(data.get(key) or False) for key in ("enforced", "retired")}
    if None in flags.values():
        raise ValueError("enforced and retired must each be true or false")
    return flags | {key: as_text(data.get(key)) for key in ("enforced_by", "replaced_by")}


def counted_once(entries: Iterable[Entry]) -> list[Entry]:
    """Of an entry that two branches took to different states, the copy that got furthest.

    IVD gives one id to different entries, which their times tell apart.
    """
    kept: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        other = kept.setdefault(key := (entry.id, entry.created), entry)
        if other is not entry and STATES.index(entry.state) > STATES.index(other.state):
            kept[key] = entry
    return list(kept.values())


@dataclass(frozen=True)
class Pattern:
    """A cause that recurs in one domain, with the entries that share it.

    Attributes:
        id: Its file's name, without `.yaml`.
        domain: The kind of work that it is about.
        agent_class: The agent, if all its members are about the same one.
        diagnosed_cause: The commonest wording of the cause.
        recommended_fix: The commonest proposed fix that is not ruled out. `None` if there is none, or it is retired.
        fix_action_type: The commonest kind of fix among its members.
        never: What agents must not do, as a person wrote it in the pattern's file, or in one that is merged with it.
        related_files: The files that it concerns, as a person wrote them in the pattern's file.
        members: The ids of its entries.
        member_count: How many entries it has.
        weighted_confidence: From 0 to 1. Each member adds to it, by how well its author knows the domain.
        half_life_days: How fast it ages, only if a person has set that for this pattern.
        last_member_added: When its newest member was captured, in UTC and ISO form.
        freshness: `fresh`, `aging`, `stale` or `expired`, worked out when it is read. Agents see only the first two.
        status: `active`, `addressed`, `archived` or `retired`, or another that a person wrote.
        lifecycle: `re-emerged` if it gained a member after it was addressed or archived, and otherwise `None`.
        originated_from_tools: The tool that most of its members blame, if there is one.
        net_pattern_delta: How many patterns that tool caused, less those that it fixed.
        cause_key: The cause without letter case, spacing and punctuation, by which entries are matched.
        detected: Whether detection wrote its file, and not only a person.
        depth_distribution: Its members by depth. Set only for a file from IVD, whose stored confidence is a mean and
            not our sum.
        agents: If it is merged from causes that are each about one agent, those agents. Only they are told it.
        ruled_out: The fixes that did harm in the replay gate.
    """

    id: str
    domain: str
    agent_class: str | None
    diagnosed_cause: str
    recommended_fix: str | None
    fix_action_type: str | None
    never: list[str]
    related_files: list[str]
    members: list[str]
    member_count: int
    weighted_confidence: float
    half_life_days: float | None
    last_member_added: str
    freshness: str
    status: str
    lifecycle: str | None
    originated_from_tools: list[str]
    net_pattern_delta: int | None
    cause_key: str
    detected: bool
    depth_distribution: dict[str, float] | None
    agents: list[str] | None = None
    ruled_out: list[str] | None = None

    def is_about(self, agent: str | None) -> bool:
        """Whether it names this agent, and is not for all.

        Args:
            agent: A loop's name.

        Returns:
            Whether that is its `agent_class`, or one of its `agents`.
        """
        return agent is not None and agent in (self.agent_class, *(self.agents or ()))

    def is_for(self, agent: str | None) -> bool:
        """Whether it concerns an agent.

        Args:
            agent: A loop's name, or `None` for any.

        Returns:
            `False` only if it is about other agents.
        """
        return agent is None or (agent in self.agents if self.agents else self.agent_class in (None, agent))


def read_pattern(data: dict[str, Any], id: str) -> Pattern:
    """Read a pattern's YAML, in our form or IVD's. Raises `ValueError` if it lacks a domain or a cause."""
    domain, cause = as_text(data.get("domain")), as_text(data.get("diagnosed_cause"))
    if not domain or not cause:
        raise ValueError("a pattern needs a domain and a diagnosed_cause")
    members = as_texts([as_mapping(item).get("entry_id", item) for item in as_list(data.get("members"))])
    half_life, status = as_positive(data.get("half_life_days")), as_fixed(data.get("status"))
    depths = {str(as_fixed(key)): as_positive(n) or 0 for key, n in as_mapping(data.get("depth_distribution")).items()}
    delta, merged_in = data.get("net_pattern_delta"), as_mapping(data.get("merged_in"))
    added = next(
        filter(None, (stamp_of(data.get(key)) for key in ("last_member_added", "last_updated", "created"))), ""
    )

    def written(key: str) -> list[str]:
        return list(dict.fromkeys([*as_notes(data.get(key)), *as_notes(merged_in.get(key))]))

    return Pattern(
        id=id,
        domain=domain,
        agent_class=as_text(data.get("agent_class")),
        diagnosed_cause=cause,
        recommended_fix=as_text(data.get("recommended_fix")),
        fix_action_type=as_fixed(data.get("fix_action_type")),
        never=written("never"),
        related_files=written("related_files"),
        members=members,
        member_count=int(as_positive(data.get("member_count")) or len(members)),
        weighted_confidence=min(as_positive(data.get("weighted_confidence")) or 0.0, 1.0),
        half_life_days=None if half_life == as_positive(data.get("baseline_half_life_days")) else half_life,
        last_member_added=min(added, stamp_of(data.get("last_happened")) or added),
        freshness="fresh",
        status="active" if status in _OPEN_STATUSES else str(status),
        lifecycle="re-emerged" if "re_emerged" in (status, as_fixed(data.get("lifecycle"))) else None,
        originated_from_tools=as_texts(
            [as_mapping(t).get("tool", t) for t in as_list(data.get("originated_from_tools"))]
        ),
        net_pattern_delta=delta if type(delta) is int else None,
        cause_key=as_text(data.get("cause_key")) or cause_key(cause),
        detected="detection_hash" in data,
        depth_distribution=depths if depths and "cause_key" not in data else None,
        agents=as_texts(merged_in.get("agents")) or None,
        ruled_out=as_notes(data.get("ruled_out")) or None,
    )


def strongest_first(patterns: Iterable[Pattern]) -> list[Pattern]:
    return sorted(patterns, key=lambda pattern: (-pattern.weighted_confidence, -pattern.member_count))


def failed_fixes(entries: Iterable[Entry], patterns: Iterable[Pattern]) -> set[str]:
    """The `cause_key` of each fix that did not hold, or did harm in the replay gate."""
    fixes = (
        *(entry.failed_fix for entry in entries),
        *(fix for pattern in patterns for fix in pattern.ruled_out or ()),
    )
    return {cause_key(fix) for fix in fixes if fix}
