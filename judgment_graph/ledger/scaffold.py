"""A new folder's config and baselines, in the format that IVD v3.1 reads."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from judgment_graph.errors import StorageError
from judgment_graph.storage.files import create_file, reporting

_STATES = ("raw", "codified", "paired", "resolved", "archived")
_FOLDERS = ("baselines", "patterns", "recommendations", *(f"ledger/{state}" for state in _STATES))
_HALF_LIFE_DAYS = 90


def slug(text: str, length: int = 40) -> str:
    return (re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:length] or "entry").strip("-")


def _dump(data: dict[str, Any]) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


def _config(stamp: str) -> dict[str, Any]:
    return {
        "judgment_phase": {
            "version": "1.0",
            "ivd_version": "3.1",
            "engine_version": "0.1.0",
            "created": stamp,
            "pattern_promotion_threshold": 3,
            "default_half_life_days": _HALF_LIFE_DAYS,
            "injection": {"default_token_budget": 1500, "include_what_works": True},
            "notes": "Created by judgment_graph. Commit this folder; its .gitignore leaves out run-time files.",
        }
    }


def _baseline(domain: str, stamp: str) -> dict[str, Any]:
    return {
        "domain_id": slug(domain),
        "created": stamp,
        "updated": stamp,
        "version": "0.1",
        "domain_depth": "practitioner",
        "goal_calibration": {"qualitative": "TODO: say what good work is here", "measurable": [], "out_of_scope": []},
        "risk_hypotheses": [],
        "pattern_half_life_policy": {"half_life_days": _HALF_LIFE_DAYS, "rationale": "The default"},
        "scale_awareness": {"current_volume": "TODO", "next_threshold": "TODO"},
        "domain_reassessment_triggers": [],
        "changelog": [{"date": stamp[:10], "change": "created as a stub"}],
        "domain": domain,
    }


def _belongs_to(path: Path, domain: str) -> bool:
    with reporting("read", path):
        try:
            data = yaml.safe_load(path.read_bytes())
        except yaml.YAMLError as error:
            raise StorageError(f"{path} is damaged: {error}") from error
    return not isinstance(data, dict) or data.get("domain", domain) == domain


def scaffold(root: Path, domains: Iterable[str], now: datetime) -> None:
    """Create whatever is missing, and overwrite nothing."""
    stamp = now.strftime("%Y-%m-%dT%H:%M:%SZ")
    for folder in _FOLDERS:
        with reporting("create", root / folder):
            (root / folder).mkdir(parents=True, exist_ok=True)
    create_file(root / "config.yaml", _dump(_config(stamp)))
    for domain in domains:
        text = _dump(_baseline(domain, stamp))
        path = root / "baselines" / f"{slug(domain)}_baseline.yaml"
        if not create_file(path, text) and not _belongs_to(path, domain):
            # Domains can share a slug: all those with no ASCII letter or digit do.
            mark = hashlib.sha256(domain.encode()).hexdigest()[:8]
            create_file(path.with_name(f"{slug(domain)}-{mark}_baseline.yaml"), text)
