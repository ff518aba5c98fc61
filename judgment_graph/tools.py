"""The ledger's ten tools, with IVD's names and arguments. LangChain and MCP both serve this one definition."""

import functools
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from judgment_graph._util.text import count
from judgment_graph._util.validation import flag, nonblank
from judgment_graph.errors import JudgmentError, NotInitialized
from judgment_graph.ledger.ledger import Ledger
from judgment_graph.ledger.records import Pattern
from judgment_graph.ledger.values import DEPTHS, ENGINE_VERSION, as_fixed, as_mapping
from judgment_graph.storage.yaml_files import MAX_BYTES, parse_yaml
from judgment_graph.workspace import (
    FOLDER_NAME,
    Workspace,
    checked_workspace,
    create,
    files_of,
    store_of,
    with_path,
)

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

__all__ = ["ledger_tools"]

Result = dict[str, Any]
PREFIX = "ivd_judgment_"
NAMES = (
    *("init", "capture", "codify", "save_codified", "pair", "detect_patterns", "inject_context"),
    *("propose_recommendation", "resolve", "check_installed"),
)
_SKIPPED_FOLDERS = ("node_modules", "__pycache__")
_REPLY_CHARS, _MEMBERS = 20_000, 10


def _as_tool(tool: Callable[..., Result]) -> Callable[..., Result]:
    """Give a method its public name, and turn its result or its refusal into a mapping with `ok`."""

    @functools.wraps(tool)
    def answer(*args: Any, **kwargs: Any) -> Result:
        if os.environ.get("IVD_JUDGMENT_TOOLS_ENABLED", "").strip().lower() in ("false", "0", "no", "off"):
            return {"ok": False, "enabled": False}
        try:
            return {"ok": True, **tool(*args, **kwargs), "engine_version": ENGINE_VERSION}
        except NotInitialized as error:
            return {"ok": False, "status": "dormant", "error": str(error)}
        except (JudgmentError, ValueError) as error:
            return {"ok": False, "error": str(error)}

    answer.__name__ = PREFIX + tool.__name__
    return answer


def _bounded(patterns: Sequence[Pattern]) -> Result:
    """The strongest patterns that fit in a reply, the active ones first, and what that leaves out."""
    listed, left = list[Result](), _REPLY_CHARS
    for pattern in sorted(patterns, key=lambda pattern: pattern.status != "active"):
        shown = asdict(replace(pattern, members=pattern.members[-_MEMBERS:])) | {"pattern_id": pattern.id}
        shown["omitted_members"] = max(len(pattern.members) - _MEMBERS, 0)
        if (left := left - len(json.dumps(shown))) < 0:
            break
        listed.append(shown)
    omitted, members = len(patterns) - len(listed), sum(each["omitted_members"] for each in listed)
    note = f"This leaves out {count(omitted, 'pattern')} and the ids of {count(members, 'member')} of those listed."
    more = {"note": f"{note} `judgment patterns --json` has them all."} if omitted or members else {}
    return {"promoted_patterns": listed, "omitted": omitted, "truncated": bool(more), **more}


def _workspaces_under(folder: Path, depth: int) -> Iterator[Path]:
    for parent, folders, _ in os.walk(folder):
        if FOLDER_NAME in folders and not Path(parent, FOLDER_NAME).is_symlink():
            yield Path(parent, FOLDER_NAME)
        deeper = len(Path(parent).relative_to(folder).parts) < depth
        folders[:] = sorted(name for name in folders if deeper and name[0] != "." and name not in _SKIPPED_FOLDERS)


class LedgerTools:
    """The ten tools as methods. None of them approves or applies anything, or reaches outside `roots`."""

    def __init__(self, home: Workspace, roots: Sequence[Path], domain: str | None, from_person: bool) -> None:
        self._home, self._roots = home, [root.resolve() for root in roots]
        self._only, self._from_person = domain, from_person

    def functions(self) -> list[Callable[..., Result]]:
        """The tools as plain functions under their public names, for LangChain or MCP to serve."""
        return [_as_tool(getattr(self, name)) for name in NAMES]

    def _inside(self, path: Path) -> Path:
        """Resolve a path. Raises `ValueError` if it is under none of the roots."""
        if not any(path.resolve().is_relative_to(root) for root in self._roots):
            raise ValueError(f"{path} is outside the folders that these tools were given.")
        return path.resolve()

    def _below(self, name: str) -> Path:
        """Resolve a name under the first root."""
        if not self._roots:
            raise ValueError("These tools serve a database, and were given no folder.")
        return self._inside(self._roots[0] / name)

    def _workspace(self, project_root: str | None) -> Workspace:
        home = self._home.path
        if not project_root:
            if home:
                self._inside(home)
            return self._home
        path = self._below(f"{project_root}/{FOLDER_NAME}")
        return self._home if home and path == home.resolve() else with_path(self._home, path)

    def _domain(self, domain: str | None) -> str | None:
        """The domain to act on. Raises `ValueError` if the tools serve only another."""
        if self._only and domain not in (None, self._only):
            raise ValueError(f"These tools serve only the domain {self._only!r}.")
        return domain or self._only

    def _for_entry(self, entry_id: str, project_root: str | None) -> Ledger:
        ledger = self._workspace(project_root).ledger
        self._domain(ledger.get(entry_id).domain)
        return ledger

    @property
    def _source(self) -> str | None:
        """The source that is forced on what the tools write, unless a person stands behind them."""
        return None if self._from_person else "runtime"

    def init(self, domains: list[str] | None = None, project_root: str | None = None) -> Result:
        """Create the .judgment folder, with a stub baseline for each domain. It overwrites nothing."""
        names = [nonblank("A domain", self._domain(domain) or "") for domain in domains or ()]
        create(workspace := self._workspace(project_root), names)
        return {"path": store_of(workspace).location}

    def capture(
        self,
        raw_correction: str,
        domain: str,
        source: str = "author_intuition",
        correction_type: str = "regression",
        agent: str | None = None,
        model: str | None = None,
        scope: str | None = None,
        originated_from_tool: str | None = None,
        domain_depth: str | None = None,
        project_root: str | None = None,
    ) -> Result:
        """Record a correction: something that was wrong although it passed its checks."""
        entry = self._workspace(project_root).ledger.capture(
            raw_correction,
            self._domain(domain) or "",
            self._source or source,
            domain_depth,
            agent=agent,
            model=model,
            scope=scope,
            originated_from_tool=originated_from_tool,
            correction_type=correction_type,
        )
        return {"entry_id": entry.id, "state": entry.state, "source": entry.source}

    def codify(self, entry_id: str, project_root: str | None = None) -> Result:
        """Get a prompt that asks for an entry's five fields. Answer it with ivd_judgment_save_codified."""
        return {"entry_id": entry_id, "prompt": self._for_entry(entry_id, project_root).codify_prompt(entry_id)}

    def save_codified(self, entry_id: str, codified_yaml: str, project_root: str | None = None) -> Result:
        """Save expected_result, detected_via, diagnosed_cause, proposed_fix and fix_action_type, as YAML or JSON."""
        if len(codified_yaml) > MAX_BYTES:
            raise ValueError(f"codified_yaml is over the limit of {MAX_BYTES:,} characters.")
        given = as_mapping(parse_yaml(codified_yaml, "codified_yaml"))
        depth = as_fixed(given.pop("domain_depth", None))
        fields = as_mapping(given.get("codified")) or given
        fields = {str(key): value for key, value in fields.items() if key not in ("id", "by", "depth", "self")}
        entry = self._for_entry(entry_id, project_root).codify(
            entry_id, by="person" if self._from_person else "agent", depth=depth if depth in DEPTHS else None, **fields
        )
        return {"entry_id": entry.id, "state": entry.state}

    def pair(
        self,
        domain: str,
        run_a: dict[str, Any],
        run_b: dict[str, Any],
        observed_differences: list[str],
        diagnostic_hypotheses: list[dict[str, Any]],
        notes: str | None = None,
        project_root: str | None = None,
    ) -> Result:
        """Compare two real runs, each with a ref. Each hypothesis is {hypothesis, competing_hypotheses: [...]}."""
        entry = self._workspace(project_root).ledger.pair(
            self._domain(domain) or "",
            run_a,
            run_b,
            observed_differences,
            diagnostic_hypotheses,
            notes,
            source=self._source,
        )
        return {"entry_id": entry.id, "state": entry.state, "injection_status": entry.injection_status}

    def detect_patterns(
        self, domain: str | None = None, min_members: int | None = None, project_root: str | None = None
    ) -> Result:
        """Make or update a pattern for each cause that recurs, and list the strongest.

        min_members cannot go below the configured threshold.
        """
        workspace = self._workspace(project_root)
        least = max(min_members or 0, files_of(workspace).settings().threshold)
        return _bounded(workspace.ledger.detect(self._domain(domain), min_members=least))

    def inject_context(
        self,
        domain: str | None = None,
        task_type: str | None = None,
        token_budget: int | None = None,
        agent_class: str | None = None,
        project_root: str | None = None,
    ) -> Result:
        """Get one domain's lessons, ranked for task_type. Read them before you start."""
        workspace, name = self._workspace(project_root), self._domain(domain)
        domains = [name] if name else files_of(workspace).domains() or ["default"]
        if len(domains) > 1:
            raise ValueError(f"Lessons never cross domains. Name one of: {', '.join(domains)}.")
        block = workspace.ledger.context(domains[0], agent_class, task_type, token_budget)
        return asdict(block) | {"domain_filter": domains[0], "task_type": task_type, "truncated": block.omitted > 0}

    def propose_recommendation(
        self, pattern_id: str, notes: str | None = None, project_root: str | None = None
    ) -> Result:
        """Draft a pattern's fix for a person to review. Only a person can approve it."""
        ledger = self._workspace(project_root).ledger
        if all(pattern.id != pattern_id for pattern in ledger.patterns(self._only)):
            raise ValueError(f"There is no pattern with the id {pattern_id!r}.")
        fix = ledger.recommend(pattern_id, notes)
        return {"recommendation_id": fix.id, "recommendation": asdict(fix)}

    def resolve(
        self,
        entry_id: str,
        outcome: str,
        held: bool | None = None,
        fix_applied: str | None = None,
        notes: str | None = None,
        project_root: str | None = None,
    ) -> Result:
        """Close a codified or paired entry, and say whether its fix held."""
        ledger = self._for_entry(entry_id, project_root)
        entry = ledger.resolve(entry_id, outcome, held, fix_applied, notes, source=self._source)
        return {"entry_id": entry.id, "state": entry.state}

    def check_installed(
        self, workspace_root: str | None = None, max_depth: int = 3, project_root: str | None = None
    ) -> Result:
        """List the .judgment folders below a root, with their versions, domains and counts. It writes nothing."""
        projects = []
        for path in _workspaces_under(self._below(workspace_root or project_root or ""), max_depth):
            files = files_of(Workspace(path))
            config = as_mapping(files.config().get("judgment_phase"))
            versions = {key: config.get(key) for key in ("ivd_version", "engine_version")}
            counts = Counter(
                file.parent.name for part in ("ledger/*", "patterns") for file in path.glob(f"{part}/*.yaml")
            )
            shared = {} if self._only else {"domains": files.domains(), "counts": dict(counts)}
            projects.append({"path": str(path), **versions, **shared})
        return {"projects": projects}


def ledger_tools(workspace: Workspace, *, domain: str | None = None, from_person: bool = False) -> "list[BaseTool]":
    """Make the ledger's ten tools, with which an agent records corrections and reads lessons.

    They reach nothing outside the folder that holds the workspace, and cannot approve or apply a fix. Each returns a
    mapping with `ok`, and reports a refusal there under `error`.

    Args:
        workspace: Holds the ledger.
        domain: The only domain that they may read or write. By default, any.
        from_person: A person stands behind what they capture. Otherwise it is `source: runtime`, and is no lesson until
            it is codified.

    Returns:
        LangChain tools, each with a name that starts with `ivd_judgment_`.

    Raises:
        TypeError: `workspace` is not a `Workspace`.
        ValueError: `domain` is blank, or `from_person` is not a bool.
    """
    from langchain_core.tools import StructuredTool  # The MCP server starts without it.

    only = None if domain is None else nonblank("domain", domain)
    folder = checked_workspace(workspace).path
    roots = [folder.parent, folder] if folder else []
    tools = LedgerTools(workspace, roots, only, flag("from_person", from_person))
    return [StructuredTool.from_function(function) for function in tools.functions()]
