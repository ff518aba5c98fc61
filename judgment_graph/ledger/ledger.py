"""`workspace.ledger`: every step from a correction to an applied fix."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from judgment_graph._util.text import clip, fence
from judgment_graph._util.validation import MAX_GOAL_CHARS, nonblank, whole_number
from judgment_graph.inbox.answers import read_answer
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.ledger import applying, detection, entries, forgetting, pairs, recommendations, validator
from judgment_graph.ledger.causes import CauseFinder, KnownCause, MergeCandidate
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.injection import LessonBlock, build_block
from judgment_graph.ledger.merges import Causes, merge_id
from judgment_graph.ledger.recommendations import Recommendation, read_recommendation
from judgment_graph.ledger.records import Entry, Pattern
from judgment_graph.ledger.similarity import Embeddings
from judgment_graph.ledger.values import SOURCES, STATES, as_mapping, as_texts, cause_key, choice, first_line
from judgment_graph.prompts import Prompts, PromptSource
from judgment_graph.storage.edits import Editable

Root = str | os.PathLike[str] | None
_log = logging.getLogger("judgment_graph")


class Ledger:
    """Bad arguments and unknown ids raise `ValueError`. A damaged file is skipped, and `validate` names it."""

    def __init__(self, files: LedgerFiles, questions: QuestionStore, embeddings: Embeddings | None) -> None:
        self._unchecked, self._questions, self._finder = files, questions, CauseFinder(files, embeddings)

    @property
    def _files(self) -> LedgerFiles:
        self._questions.store.require()
        return self._unchecked

    @contextmanager
    def _locked(self) -> Iterator[LedgerFiles]:
        files = self._files
        with self._questions.store.holding("ledger"):
            yield files

    def _domain(self, domain: str) -> str:
        self._files.require_baseline(name := nonblank("domain", domain))
        return name

    def _editable(self, root: Root, allowed: Sequence[str] | None) -> Editable:
        files = self._files
        names = files.settings().files if allowed is None else as_texts(allowed)
        return Editable(files.home if root is None else Path(root).absolute(), names, files.file_store.folder)

    def capture(
        self,
        text: str,
        domain: str = "default",
        source: str = "author_intuition",
        depth: str | None = None,
        *,
        agent: str | None = None,
        model: str | None = None,
        scope: str | None = None,
        originated_from_tool: str | None = None,
        correction_type: str = "regression",
    ) -> Entry:
        """Record a correction in a domain that has a baseline. `default` gets one by itself."""
        files, name = self._files, nonblank("domain", domain)
        about = {"agent": agent, "model": model, "scope": scope}
        fields = entries.correction(files, text, name, source, depth, originated_from_tool, correction_type, **about)
        files.add_baseline(name) if name == "default" else files.require_baseline(name)
        return entries.add_entry(files, "raw", fields["raw_correction"], "correction", fields, "captured (raw)")

    def get(self, id: str) -> Entry:
        return self._files.find(id)[0]

    def entries(self, domain: str | None = None, state: str | None = None) -> list[Entry]:
        """Corrections and pairs, archived ones too, oldest first."""
        wanted = STATES if state is None else [choice("state", state, STATES)]
        with self._files.view() as view:
            return sorted((e for e in view.entries(domain) if e.state in wanted), key=lambda entry: entry.created)

    def codify_prompt(self, id: str, *, prompts: PromptSource = None) -> str:
        """The first of codifying's two calls: a prompt that asks for the five fields. It writes nothing."""
        entry = self._files.find(id, ("raw", "paired"))[0]
        if entry.state not in ("raw", "paired"):
            raise ValueError(f"The entry {id} is {entry.state} already.")
        text = clip(entry.raw_correction or "\n".join(entry.hypotheses), 4000)
        known = [fence("cause", near.cause) for near in self._finder.similar(text, entry.domain, 5)]
        record = [*([fence("goal", entry.goal)] if entry.goal else []), fence(entry.kind, text)]
        return Prompts(prompts).render("codify", entry="\n".join(record), similar="\n".join(known) or "(none)")

    def codify(self, id: str, *, by: str | None = None, depth: str | None = None, **fields: Any) -> Entry:
        """Save `expected_result`, `detected_via`, `diagnosed_cause`, `proposed_fix` and `fix_action_type`.

        `capability_addition` needs a `capability_subtype` too. Other fields are kept. `by` is their author.
        """
        with self._locked() as files:
            entry = entries.codify(files, id, fields | {"by": entries.optional("by", by)}, depth)
            return self._with_corroboration(files, entry)

    def _with_corroboration(self, files: LedgerFiles, entry: Entry) -> Entry:
        if entry.kind != "comparison_pair":
            return entry
        with files.view() as view:
            known = view.entries(entry.domain)
        pairs.corroborate(files, known, Causes(files, entry.domain).of)
        return files.find(entry.id, [entry.state])[0]

    def pair(
        self,
        domain: str,
        run_a: Mapping[str, Any] | str,
        run_b: Mapping[str, Any] | str,
        observed_differences: Sequence[str],
        diagnostic_hypotheses: Sequence[Mapping[str, Any]],
        notes: str | None = None,
        *,
        source: str | None = None,
    ) -> Entry:
        """Record two runs. Each hypothesis needs `competing_hypotheses`. Then `codify` it with its working cause."""
        files, kind = self._files, None if source is None else choice("source", source, SOURCES)
        fields = pairs.pair_fields(
            files, self._domain(domain), (run_a, run_b), observed_differences, diagnostic_hypotheses, notes, kind
        )
        return entries.add_entry(
            files, "paired", fields["observed_differences"][0], "comparison_pair", fields, "paired"
        )

    def reject_pair(self, id: str) -> Entry:
        """Mark a pair's hypotheses as disproved. Agents are then told not to try them."""
        with self._locked() as files:
            entry, data = files.find(id, ("paired", "resolved"))
            if entry.kind != "comparison_pair":
                raise ValueError(f"{id} is a correction, and only a pair can be rejected.")
            moved = files.move(entry, data | {"injection_status": "rejected"}, entry.state, "rejected")
            return self._with_corroboration(files, moved)

    def similar(self, text: str, domain: str = "default", k: int = 5) -> list[KnownCause]:
        """The domain's nearest known causes, nearest first."""
        self._questions.store.require()
        return self._finder.similar(
            nonblank("text", text, MAX_GOAL_CHARS), nonblank("domain", domain), whole_number("k", k)
        )

    def _domains_in_use(self) -> list[str]:
        with self._files.view() as view:
            return view.domains()

    def merge_candidates(self, domain: str | None = None) -> list[MergeCandidate]:
        """Causes that are likely one, likeliest first. Nothing is merged."""
        domains = [name for name in self._domains_in_use() if domain in (None, name)]
        return sorted((c for name in domains for c in self._finder.merge_candidates(name)), key=lambda c: -c.score)

    def merge(self, cause: str, other: str, domain: str = "default", *, by: str | None = None) -> str:
        """Say that two known causes are one. Returns the id that `unmerge` takes."""
        name = self._domain(domain)
        wordings = first_line(nonblank("A cause", cause, 4000)), first_line(nonblank("A cause", other, 4000))
        with self._locked() as files:
            known = {cause_key(text): text for text in self._finder.wordings(name)}
            if unknown := [text for text in wordings if cause_key(text) not in known]:
                raise ValueError(f"No entry in {name!r} has the cause {unknown[0]!r}.")
            if cause_key(wordings[0]) == cause_key(wordings[1]):
                raise ValueError("These two are one cause already.")
            id, causes = merge_id(name, wordings), [known[cause_key(text)] for text in wordings]
            record = {"id": id, "created": files.now, "domain": name, "causes": causes, "by": files.clean(by)}
            files.create("merges", id, record)
            detection.detect(files, name)
        return id

    def unmerge(self, id: str) -> None:
        with self._locked() as files:
            if (merge := files.read("merges", id)) is None:
                raise ValueError(f"There is no merge with the id {id!r}.")
            files.delete("merges", id)
            detection.detect(files, str(merge.get("domain")))

    def detect(self, domain: str | None = None, *, min_members: int | None = None) -> list[Pattern]:
        """Make or update a pattern for each cause that recurs. With no domain, those with no baseline are skipped."""
        if min_members is not None:
            whole_number("min_members", min_members)
        with self._locked() as files:
            for name in self._domains_in_use() if domain is None else [self._domain(domain)]:
                if files.has_baseline(name):
                    detection.detect(files, name, min_members)
                else:
                    _log.warning("Detection skips the domain %r, which has no baseline.", name)
        return self.patterns(domain)

    def patterns(self, domain: str | None = None) -> list[Pattern]:
        """Strongest first, with their freshness as of now. Addressed, archived and retired ones are listed too."""
        files = self._files
        with files.view() as view:
            stored = [pattern for pattern in view.patterns(domain) if pattern.status not in ("dissolved", "merged")]
        settings, now = cache(files.settings), files.clock()
        current = (settings(pattern.domain).as_of(pattern, now) for pattern in stored)
        return sorted(current, key=lambda pattern: (-pattern.weighted_confidence, -pattern.member_count))

    def context(
        self,
        domain: str,
        agent_class: str | None = None,
        query: str | None = None,
        token_budget: int | None = None,
        *,
        prompts: PromptSource = None,
    ) -> LessonBlock:
        """One domain's lessons as a block for an agent's input, ranked for `query` inside each layer."""
        if token_budget is not None:
            whole_number("token_budget", token_budget)
        return build_block(self._files, Prompts(prompts), nonblank("domain", domain), agent_class, query, token_budget)

    def resolve(
        self,
        id: str,
        outcome: str,
        held: bool | None = None,
        fix_applied: str | None = None,
        notes: str | None = None,
        *,
        fixed_by_tool: str | None = None,
        source: str | None = None,
    ) -> Entry:
        """Close a codified or paired entry. `held=False`, now or later, rules its fix out."""
        details = {"fix_applied": fix_applied, "notes": notes, "fixed_by_tool": fixed_by_tool, "source": source}
        with self._locked() as files:
            return entries.resolve(files, id, outcome, held, **details)

    def archive(self) -> list[Entry]:
        """Archive every entry that was resolved long enough ago."""
        with self._locked() as files:
            due = entries.due_for_archive(files, self.entries(state="resolved"))
            moved = [files.move(*files.find(entry.id, ["resolved"]), "archived", "archived") for entry in due]
            for domain in sorted({entry.domain for entry in moved}):
                detection.detect(files, domain)
        return moved

    def forget(self, id: str) -> list[str]:
        """Erase an entry and what was derived from it. Returns the paths. Applied edits and git history stay."""
        with self._locked() as files:
            return forgetting.forget(files, self._questions, id)

    def validate(self) -> list[validator.Problem]:
        return validator.validate(self._files)

    def recommendations(self, domain: str | None = None) -> list[Recommendation]:
        found = map(read_recommendation, self._files.each(recommendations.FOLDER))
        return [item for item in found if domain in (None, item.domain)]

    def recommend(
        self,
        pattern_id: str,
        notes: str | None = None,
        *,
        fix: str | None = None,
        file: str | None = None,
        root: Root = None,
        files: Sequence[str] | None = None,
    ) -> Recommendation:
        """Draft a pattern's fix. `files` is the allow-list under `root`; by default, the config's `editable_files`."""
        with self._locked() as stored:
            if (pattern := next((p for p in self.patterns() if p.id == pattern_id), None)) is None:
                raise ValueError(f"There is no pattern with the id {pattern_id!r}.")
            text = entries.optional("fix", fix, 4000)
            data = recommendations.draft(stored, pattern, self._editable(root, files), text, file)
            return recommendations.save(stored, data | {"notes": stored.clean(entries.optional("notes", notes, 4000))})

    def redraft(
        self,
        id: str,
        *,
        fix: str | None = None,
        file: str | None = None,
        root: Root = None,
        files: Sequence[str] | None = None,
    ) -> Recommendation:
        """Change the fix or the file, or catch up with a file that changed. It then needs approving again."""
        with self._locked() as stored:
            data = recommendations.load(stored, id)
            if read_recommendation(data).state == "rejected" or "applied" in data:
                recommendations.refuse_second_decision(data)
            text = entries.optional("fix", fix, 4000)
            data = recommendations.with_fix(stored, data, self._editable(root, files), text, file)
            approval = as_mapping(data.get("approval")) | {
                "status": "pending_user",
                "approved_by": None,
                "approved_at": None,
            }
            return recommendations.save(stored, data | {"state": "draft", "approval": approval})

    def _decide(self, id: str, action: str, message: str | None, by: str | None) -> Recommendation:
        answer = read_answer({"action": action, "message": message, "by": by}, "approval")
        with self._locked() as files:
            data = recommendations.load(files, id)
            recommendations.refuse_second_decision(data)
            asked = self._questions.find(read_recommendation(data).question_id or "")
            if asked and not asked.closed:  # The inbox and this call share one first answer.
                self._questions.answer(asked.id, answer)
            return recommendations.save(files, recommendations.decided(files, data, answer))

    def approve(self, id: str, message: str | None = None, *, by: str | None = None) -> Recommendation:
        """Record a person's approval. Raises `AlreadyAnswered` if someone decided first."""
        return self._decide(id, "approve", message, by)

    def reject(self, id: str, message: str | None = None, *, by: str | None = None) -> Recommendation:
        """The recommendation is kept, and its pattern stays open."""
        return self._decide(id, "reject", message, by)

    def apply(self, id: str, *, root: Root = None, files: Sequence[str] | None = None) -> Recommendation:
        """Carry out an approved fix, once. Its entries are resolved, and its pattern is `addressed`."""
        with self._locked() as stored:
            return applying.apply(stored, recommendations.load(stored, id), self._editable(root, files))
