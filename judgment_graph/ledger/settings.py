"""The numbers in `config.yaml` and in a domain's baseline, and what follows from them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from judgment_graph.ledger.records import Entry, Pattern, from_vars
from judgment_graph.ledger.values import (
    DEPTHS,
    ENGINE_VERSION,
    as_fixed,
    as_flag,
    as_mapping,
    as_positive,
    as_texts,
    days_since,
    slug,
)

HALF_LIFE_DAYS = 90
_WEIGHTS = {"expert": 1.0, "practitioner": 0.7, "adjacent": 0.4, "novice": 0.2, "runtime": 0.2}
_AGES = {"fresh": 1, "aging": 2, "stale": 3}


def new_config(stamp: str) -> dict[str, Any]:
    return {
        "judgment_phase": {
            "version": "1.0",
            "ivd_version": "3.1",
            "engine_version": ENGINE_VERSION,
            "created": stamp,
            "pattern_promotion_threshold": 3,
            "default_half_life_days": HALF_LIFE_DAYS,
            "injection": {"default_token_budget": 1500, "include_what_works": True},
            "notes": "Created by judgment_graph. Commit this folder; its .gitignore leaves out run-time files.",
        }
    }


def new_baseline(domain: str, stamp: str, half_life_days: float) -> dict[str, Any]:
    return {
        "domain_id": slug(domain),
        "created": stamp,
        "updated": stamp,
        "version": "0.1",
        "domain_depth": "practitioner",
        "goal_calibration": {"qualitative": "TODO: say what good work is here", "measurable": [], "out_of_scope": []},
        "risk_hypotheses": [],
        "pattern_half_life_policy": {"half_life_days": half_life_days, "rationale": "The default"},
        "scale_awareness": {"current_volume": "TODO", "next_threshold": "TODO"},
        "domain_reassessment_triggers": [],
        "changelog": [{"date": stamp[:10], "change": "created as a stub"}],
        "domain": domain,
    }


@dataclass(frozen=True)
class Settings:
    """The config's values, with one domain's baseline laid over them."""

    threshold: int
    half_life_days: float
    depth: str
    weights: Mapping[str, float]
    confidence_cap: float
    ages: Mapping[str, float]
    archive_after_days: float
    token_budget: int
    include_what_works: bool
    files: list[str]
    owners: Mapping[str, Any]

    def depth_of(self, entry: Entry) -> str:
        return entry.depth or self.depth

    def confidence(self, members: Iterable[Entry]) -> float:
        """Weigh a pattern's members by their authors' depth, from 0 to 1.

        A model's review is a structural check and not expertise, so its depth does not count.
        """
        return self._capped(
            sum(self.weights["runtime" if m.source == "runtime" else self.depth_of(m)] for m in members)
        )

    def _capped(self, weight: float) -> float:
        return round(min(weight / self.confidence_cap, 1.0), 3)

    def freshness(self, newest: str, half_life_days: float | None, now: datetime) -> str:
        """Name a pattern's age, by how many half-lives have passed since its `newest` member."""
        half_lives = days_since(newest, now) / (half_life_days or self.half_life_days)
        return next((name for name, limit in self.ages.items() if half_lives <= limit), "expired")

    def as_of(self, pattern: Pattern, now: datetime) -> Pattern:
        """The pattern with its freshness at `now`, and for a file from IVD, its confidence by our rule."""
        confidence = pattern.weighted_confidence
        if depths := pattern.depth_distribution:
            confidence = self._capped(sum(self.weights.get(depth, 0) * count for depth, count in depths.items()))
        freshness = self.freshness(pattern.last_member_added, pattern.half_life_days, now)
        return from_vars(Pattern, vars(pattern) | {"weighted_confidence": confidence, "freshness": freshness})


def read_settings(config: Mapping[str, Any], baseline: Mapping[str, Any], problems: list[str]) -> Settings:
    """Read a config and a baseline. A bad number in the config is added to `problems`, and its default is used."""
    phase = as_mapping(config.get("judgment_phase"))
    injection, policy = as_mapping(phase.get("injection")), as_mapping(baseline.get("pattern_half_life_policy"))

    def number(part: object, key: str, default: float, *, zero: bool = False) -> float:
        value = as_mapping(part).get(key)
        if zero and value is not None and not str(value).strip("0."):
            return 0
        if value is not None and as_positive(value) is None:
            problems.append(f"{key} must be a number above 0, got {value!r}")
        return as_positive(value) or default

    depth = as_fixed(baseline.get("domain_depth") or baseline.get("leo_domain_depth"))
    default_half_life = number(phase, "default_half_life_days", HALF_LIFE_DAYS)
    return Settings(
        threshold=max(int(number(phase, "pattern_promotion_threshold", 3)), 1),
        half_life_days=as_positive(policy.get("half_life_days"))
        or as_positive(policy.get("days"))
        or default_half_life,
        depth=depth if depth and depth in DEPTHS else "practitioner",
        weights={key: number(phase.get("depth_weights"), key, value, zero=True) for key, value in _WEIGHTS.items()},
        confidence_cap=number(phase, "confidence_cap", 5),
        ages={key: number(phase.get("freshness_half_lives"), key, value) for key, value in _AGES.items()},
        archive_after_days=number(phase, "archive_after_days", 90, zero=True),
        token_budget=int(number(injection, "default_token_budget", 1500)),
        include_what_works=as_flag(injection.get("include_what_works")) is not False,
        files=as_texts(phase.get("editable_files")),
        owners=as_mapping(phase.get("capability_owners")),
    )
