"""Finding the causes that recur, and keeping their pattern files true."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from judgment_graph.ledger.files import Document, LedgerFiles
from judgment_graph.ledger.merges import Causes
from judgment_graph.ledger.pairs import corroborate
from judgment_graph.ledger.records import Entry, Pattern, failed_fixes
from judgment_graph.ledger.settings import Settings
from judgment_graph.ledger.values import (
    ENGINE_VERSION,
    as_list,
    as_mapping,
    as_positive,
    cause_key,
    digest,
    first_line,
    slug,
    stamp_of,
)

COUNTED_STATES = ("codified", "paired", "resolved")
# The statuses that detection sets and may take back. Any other is a person's, and stays.
_AUTOMATIC_STATUSES = ("active", "dissolved", "merged", "archived")
_LAST_TO_ABSORB = ("archived", "retired", "dissolved", "merged")
_WHILE_NEEDED = ("last_happened", "merged_in", "before_merge", "before_return")
_HASHED = (
    *("id", "domain", "diagnosed_cause", "recommended_fix", "fix_action_type", "member_count"),
    *("weighted_confidence", "depth_distribution", "freshness", "engine_version"),
)
_TOOL_NOTE = "net_pattern_delta is the patterns that the tool caused less those that it removed. Review it if positive."


def commonest(values: Iterable[str | None]) -> str | None:
    """The most frequent value that is not empty. Ties go to the first seen."""
    return next((value for value, _ in Counter(filter(None, values)).most_common(1)), None)


def field_of(members: Iterable[Entry], name: str) -> list[str | None]:
    """One codified field of each entry."""
    return [(member.codified or {}).get(name) for member in members]


@dataclass(frozen=True)
class _Group:
    """The entries that share a cause, the pattern that they have already, and patterns that a merge joins to it."""

    members: list[Entry]
    known: Pattern | None
    absorbed: list[Pattern]

    @property
    def blamed_tool(self) -> str | None:
        tool = commonest(member.originated_from_tool for member in self.members)
        return tool if 2 * sum(m.originated_from_tool == tool for m in self.members) > len(self.members) else None

    @property
    def fixing_tools(self) -> set[str]:
        fixes = (m.resolution for m in self.members if m.resolution and m.resolution["held"] is not False)
        return {fix["fixed_by_tool"] for fix in fixes if fix["fixed_by_tool"]}


def can_found_a_pattern(entry: Entry) -> bool:
    return entry.state in COUNTED_STATES and _stands(entry)


def _stands(entry: Entry) -> bool:
    """Whether it has a cause that nobody has disproved or taken back."""
    return bool(entry.cause) and entry.injection_status != "rejected" and not entry.retired


def _precedence(pattern: Pattern) -> tuple[int, bool]:
    """A sort key that puts the most open pattern first.

    Of merged patterns the most open one stands for all, so that a cause which is not dealt with stays in view.
    """
    closedness = _LAST_TO_ABSORB.index(pattern.status) if pattern.status in _LAST_TO_ABSORB else -1
    return closedness, pattern.status != "active"


def _groups(entries: Sequence[Entry], patterns: Sequence[Pattern], causes: Causes) -> list[_Group]:
    known: defaultdict[str, list[Pattern]] = defaultdict(list)
    for pattern in sorted(patterns, key=_precedence):
        known[causes.root(pattern.cause_key)].append(pattern)
    joined = {member for pattern in patterns for member in pattern.members}
    members: dict[str, list[Entry]] = {key: [] for key in known}
    for entry in entries:
        # An archived entry founds no pattern, but stays in one that it had joined.
        stays = entry.state == "archived" and entry.id in joined and _stands(entry)
        if entry.cause and (stays or can_found_a_pattern(entry)):
            members.setdefault(causes.of(entry.cause), []).append(entry)
    return [_Group(group, next(iter(known[key]), None), known[key][1:]) for key, group in members.items()]


def _new_id(files: LedgerFiles, domain: str, cause: str) -> str:
    """Choose a new pattern's id: IVD's if that loses nothing and is free, and otherwise with a hash added."""
    line = first_line(cause)
    safe = domain if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._ -]{0,59}", domain) else slug(domain)
    plain = f"{safe}__{slug(line, 80)}"
    lossless = safe == domain and slug(line, 80).replace("-", "") == re.sub(r"[\W_]", "", line.lower())
    if lossless and not files.has("patterns", plain):
        return plain
    return f"{plain}-{digest([domain, cause_key(cause)])[:8]}"


def _status(group: _Group, old: Document, threshold: int, addressed: Collection[str]) -> Document:
    """The changes to a pattern's `status` and `lifecycle` that its members call for.

    `before_merge` and `before_return` keep what a merge or a new member replaced, for when that is undone.
    """
    known, live = group.known, [member for member in group.members if member.state != "archived"]
    if known is None:
        return {"status": "active"}
    if known.status == "merged" and (before := as_mapping(old.get("before_merge"))):
        was_fixed_meanwhile = before.get("status") == "active" and all(m.id in addressed for m in group.members)
        status = "addressed" if was_fixed_meanwhile else str(before.get("status"))
        unmerged = replace(group, known=replace(known, status=status))
        return {"status": status, "before_merge": None} | _status(unmerged, old, threshold, addressed)
    before = as_mapping(old.get("before_return"))
    if known.status == "active" and len(group.members) <= (as_positive(before.get("member_count")) or 0):
        return {"status": before.get("status"), "lifecycle": before.get("lifecycle"), "before_return": None}
    earlier = {member for pattern in (known, *group.absorbed) for member in pattern.members}
    news = [member for member in live if member.id not in earlier and member.state != "resolved"]
    if known.status in ("addressed", "archived") and news:
        was = {
            "status": known.status,
            "lifecycle": old.get("lifecycle"),
            "member_count": len(group.members) - len(news),
        }
        return {"status": "active", "lifecycle": "re-emerged", "before_return": was}
    if known.status not in _AUTOMATIC_STATUSES or known.status == "archived":
        return {}
    still_open = any(member.state != "resolved" for member in live)
    return {"status": "active" if len(live) >= threshold or still_open else "archived"}


def _merged_in(group: _Group) -> Document | None:
    """What merging has brought to a pattern. It is kept apart from what a person wrote there, for an undo."""
    by_wording: defaultdict[str | None, set[str | None]] = defaultdict(set)
    for member in group.members:
        by_wording[member.cause].add(member.agent)
    by_cause: defaultdict[str, set[str | None]] = defaultdict(set)
    for wording, agents in by_wording.items():
        by_cause[cause_key(wording or "")] |= agents
    named = [next(iter(agents)) if len(agents) == 1 else None for agents in by_cause.values()]
    standing = [other for other in group.absorbed if other.status != "retired"]
    brought = {
        "never": list(dict.fromkeys(text for other in standing for text in other.never)),
        "related_files": list(dict.fromkeys(name for other in standing for name in other.related_files)),
        "agents": sorted(set(filter(None, named))) if all(named) and len(set(named)) > 1 else [],
    }
    return {key: value for key, value in brought.items() if value} or None


def _document(
    files: LedgerFiles,
    group: _Group,
    settings: Settings,
    deltas: Counter[str],
    addressed: Collection[str],
    known_failures: set[str],
) -> Document:
    """A pattern's file as its members now make it, with all that a person wrote in it kept."""
    members, known, domain = group.members, group.known, group.members[0].domain
    cause = str(commonest(member.cause for member in members))
    id = known.id if known else _new_id(files, domain, cause)
    old = files.read("patterns", id) or {}
    failed = known_failures | {
        cause_key(other.recommended_fix or "") for other in group.absorbed if other.status == "retired"
    }
    fixes = field_of(members, "proposed_fix")
    newest = max((member.last_active for member in members), key=stamp_of)
    happened = min(newest, max(member.happened for member in members), key=stamp_of)
    half_life = (known.half_life_days if known else None) or settings.half_life_days
    agents, tool = {member.agent for member in members}, group.blamed_tool
    tools = dict(Counter(filter(None, (member.originated_from_tool for member in members))))
    scope = {
        key: sorted(set(filter(None, (getattr(member, name) for member in members))))
        for key, name in (("systems", "scope"), ("models", "model"))
    }
    data: Document = old | {
        "id": id,
        "created": old.get("created", files.now),
        "updated": old.get("updated"),
        "domain": domain,
        "agent_class": agents.pop() if len(agents) == 1 else None,
        "scope": scope | {"recipes": []} | as_mapping(old.get("scope")) | scope,
        "diagnosed_cause": cause,
        "recommended_fix": commonest(fix for fix in fixes if fix and cause_key(fix) not in failed),
        "never": as_list(old.get("never")),
        "related_files": as_list(old.get("related_files")),
        "fix_action_type": commonest(field_of(members, "fix_action_type")),
        "members": [member.id for member in members],
        "member_count": len(members),
        "depth_distribution": dict(Counter(map(settings.depth_of, members))),
        "weighted_confidence": settings.confidence(members),
        "half_life_days": half_life,
        "last_member_added": newest,
        "last_happened": None if happened == newest else happened,
        "freshness": settings.freshness(happened, half_life, files.clock()),
        "tool_origin": {"originated_from_tool_counts": tools, "net_pattern_delta_note": _TOOL_NOTE},
        "status": old.get("status"),
        "engine_version": ENGINE_VERSION,
        "detection_hash": None,
        "originated_from_tools": [{"tool": tool, "member_count": tools[tool]}] if tool else [],
        "net_pattern_delta": deltas[tool] if tool else None,
        "baseline_half_life_days": settings.half_life_days,
        "cause_key": known.cause_key if known else cause_key(cause),
    }
    if known and set(known.members) == set(data["members"]):  # A move to another state is no change.
        data["members"] = known.members
    data |= _status(group, old, settings.threshold, addressed) | {"merged_in": _merged_in(group)}
    data = {key: value for key, value in data.items() if value is not None or key not in _WHILE_NEEDED}
    data["detection_hash"] = digest({key: data[key] for key in _HASHED} | {"members": sorted(data["members"])})
    return data if data == old else data | {"updated": files.now}


def _set_membership(files: LedgerFiles, members: Iterable[Entry], pattern_id: str | None) -> None:
    """Note in each entry which pattern it is in.

    It writes no time of its own, so that two branches which both detect make the same change.
    """
    for member in members:
        if member.pattern_id != pattern_id:
            membership = {"pattern_id": pattern_id, "joined": member.happened} if pattern_id else None
            files.update_entry(member, pattern_membership=membership)


def _absorb(files: LedgerFiles, pattern: Pattern) -> None:
    """Mark a pattern as merged into another. A retired one stays so, and its fix stays out."""
    if pattern.status not in ("merged", "retired"):
        files.update("patterns", pattern.id, status="merged", before_merge={"status": pattern.status}, merged_in=None)


def detect(files: LedgerFiles, domain: str, min_members: int | None = None) -> None:
    """Bring a domain's patterns, and its entries' memberships, up to date.

    Only files that change are rewritten. The caller holds the ledger's lock.
    """
    files.require_settings(domain)
    with files.view() as view:
        entries, patterns, damaged = view.entries(domain), view.patterns(domain), view.damaged()
    unreadable = {path.rpartition("/")[2].removesuffix(".yaml") for path, _, _ in damaged}
    settings, causes = files.settings(domain), Causes(files, domain)
    corroborate(files, entries, causes.of)
    groups = _groups(entries, patterns, causes)
    threshold = min_members or settings.threshold
    deltas = Counter(filter(None, (group.blamed_tool for group in groups if len(group.members) >= threshold)))
    deltas.subtract(tool for group in groups if len(group.members) >= threshold for tool in group.fixing_tools)
    addressed = {member for pattern in patterns if pattern.status == "addressed" for member in pattern.members}
    failed = failed_fixes(entries, patterns)
    _set_membership(files, (entry for entry in entries if entry.retired), None)
    for group in groups:
        known = group.known
        if not unreadable.isdisjoint([*(known.members if known else ()), *(m.pattern_id for m in group.members)]):
            continue  # With a file unreadable, we cannot tell what this pattern should say.
        keeps_its_place = known and known.status != "dissolved" and len(group.members) >= max(known.member_count, 1)
        if len(group.members) >= threshold or keeps_its_place:
            data = _document(files, group, settings, deltas, addressed, failed)
            files.write("patterns", data["id"], data)
            _set_membership(files, group.members, data["id"])
            for other in group.absorbed:
                _absorb(files, other)
            continue
        _set_membership(files, group.members, None)
        if known and known.detected and known.status in _AUTOMATIC_STATUSES:
            files.update("patterns", known.id, status="dissolved")


def recount(files: LedgerFiles, marked: Sequence[Entry]) -> None:
    """Update the patterns after these entries were retired or restored, if that can have changed one."""
    if any(entry.cause for entry in marked):
        domain = marked[0].domain
        with files.view() as view:
            has_patterns = bool(view.patterns(domain))
        if has_patterns:
            detect(files, domain)
