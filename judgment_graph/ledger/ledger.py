"""`workspace.ledger`: every step from a correction to an applied fix."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

from judgment_graph._util.inside import is_inside
from judgment_graph._util.text import clip, fence
from judgment_graph._util.validation import MAX_GOAL_CHARS, flag, nonblank, whole_number
from judgment_graph.inbox.answers import read_answer
from judgment_graph.inbox.store import QuestionStore
from judgment_graph.ledger import applying, detection, entries, forgetting, marks, pairs, recommendations, validator
from judgment_graph.ledger.causes import CauseFinder, KnownCause, MergeCandidate
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.ledger.injection import LessonBlock, choose, warning_about
from judgment_graph.ledger.merges import Causes, merge_id
from judgment_graph.ledger.recommendations import Recommendation, read_recommendation
from judgment_graph.ledger.records import FROM_A_PERSON, Entry, Pattern, failed_fixes, strongest_first
from judgment_graph.ledger.similarity import Embeddings
from judgment_graph.ledger.values import SOURCES, STATES, as_mapping, cause_key, choice, first_line
from judgment_graph.prompts import Prompts, PromptSource
from judgment_graph.storage.edits import Root

_log = logging.getLogger("judgment_graph")


class Ledger:
    """Records corrections, finds the causes that recur, and turns them into lessons and fixes.

    Get it as `workspace.ledger`. Every method raises `NotInitialized` if the workspace is dormant, and `StorageError`
    if a file that it needs cannot be read or written. Listings skip a damaged file, and `validate` names it.
    """

    def __init__(
        self, files: LedgerFiles, questions: QuestionStore, embeddings: Embeddings | None, erase: forgetting.Erase
    ) -> None:
        self._erase_copies = erase
        self._unchecked, self._questions, self._finder = files, questions, CauseFinder(files, embeddings)

    @property
    def _files(self) -> LedgerFiles:
        self._questions.store.require()
        return self._unchecked

    @contextmanager
    def _locked(self) -> Iterator[LedgerFiles]:
        (files := self._files).require_settings()
        with self._questions.store.holding("ledger"):
            yield files

    def _domain(self, domain: str) -> str:
        self._files.require_baseline(name := nonblank("domain", domain))
        return name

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
        enforce: bool = False,
        replaces: str | None = None,
        by: str | None = None,
    ) -> Entry:
        """Record a correction: something that was wrong, in the words of whoever noticed.

        Args:
            text: The correction. Secrets are removed before it is written.
            domain: The kind of work. It must have a baseline, except that `default` gets one by itself.
            source: `author_intuition`, `audience` or `peer_review` for a person's words, which agents see at once.
                `runtime` or `automated_test` for a program's, which are no lesson until they are codified.
            depth: How well the author knows the domain: `expert`, `practitioner`, `adjacent` or `novice`. It weighs on
                a pattern's confidence. By default, the baseline's.
            agent: The agent that it is about. With none, it is for every agent in the domain.
            model: The model that the agent ran on.
            scope: The system or component that it is about.
            originated_from_tool: The tool that caused the mistake.
            correction_type: A label of your own, stored as the entry's `type`.
            enforce: The judge holds later goals to it. Only a person can ask for this.
            replaces: The id of a lesson in the same domain, which is kept but no longer told. Only a person can.
            by: Who gives it.

        Returns:
            The new entry, in the state `raw`.

        Raises:
            ValueError: An argument is blank, too long or not one of its choices, the domain has no baseline,
                `replaces` is no lesson of the domain, or it or `enforce` comes with a program's `source`.
            JudgmentError: `enforce` or `replaces` comes from a process that the workspace's own agent started.
        """
        files, name = self._files, nonblank("domain", domain)
        files.require_settings()
        if takes_a_person := flag("enforce", enforce) or replaces is not None:
            self._questions.store.require_person()
        about = {"agent": agent, "model": model, "scope": scope, "by": by}
        source = "runtime" if is_inside(self._questions.store.location) else source
        fields = entries.correction(files, text, name, source, depth, originated_from_tool, correction_type, **about)
        if takes_a_person and fields["classification"]["source"] not in FROM_A_PERSON:
            raise ValueError(f"Only a person can enforce or replace a lesson, and the source is {source}.")
        if name == "default":
            files.add_baseline(name)
        else:
            files.require_baseline(name)
        with nullcontext() if replaces is None else self._locked():
            old = None if replaces is None else marks.replaceable(files, replaces, name)
            entry = entries.add_correction(files, fields, enforce=enforce)
            if old:
                detection.recount(files, marks.retire(files, old, entry.by, entry.id))
        if warning := warning_about(files, entry):
            _log.warning("%s", warning)
        return entry

    def get(self, id: str) -> Entry:
        """Look up one entry, in any state.

        Args:
            id: The entry's id.

        Returns:
            The correction or pair.

        Raises:
            ValueError: There is no such entry.
        """
        return self._files.find(id)[0]

    def entries(self, domain: str | None = None, state: str | None = None) -> list[Entry]:
        """List corrections and pairs, archived ones too.

        Args:
            domain: Only this domain's. By default, all.
            state: Only those that are `raw`, `codified`, `paired`, `resolved` or `archived`. By default, all.

        Returns:
            The entries, oldest first.

        Raises:
            ValueError: `state` is none of the five.
        """
        wanted = STATES if state is None else [choice("state", state, STATES)]
        with self._files.view() as view:
            return sorted((e for e in view.entries(domain) if e.state in wanted), key=lambda entry: entry.created)

    def codify_prompt(self, id: str, *, prompts: PromptSource = None) -> str:
        """Build a prompt that asks a model for an entry's five fields. Save its reply with `codify`.

        The prompt lists the nearest known causes, so that one cause keeps one wording. Nothing is written.

        Args:
            id: A raw or paired entry.
            prompts: Replacements for the built-in prompts, as `{name: text or path}` or a folder. This uses `codify`.

        Returns:
            The prompt.

        Raises:
            ValueError: There is no such entry, it is neither raw nor paired, or a replacement prompt is unusable.
        """
        entry = self._files.find(id, ("raw", "paired"))[0]
        if entry.state not in ("raw", "paired"):
            raise ValueError(f"The entry {id} is {entry.state} already.")
        text = clip(entry.raw_correction or "\n".join(entry.hypotheses), 4000)
        known = [fence("cause", near.cause) for near in self._finder.similar(text, entry.domain, 5)]
        record = [*([fence("goal", entry.goal)] if entry.goal else []), fence(entry.kind, text)]
        return Prompts(prompts).render("codify", entry="\n".join(record), similar="\n".join(known) or "(none)")

    def codify(self, id: str, *, by: str | None = None, depth: str | None = None, **fields: Any) -> Entry:
        """Save an entry's diagnosis, so that it counts towards a pattern.

        Args:
            id: A raw entry, or a pair that has no cause yet.
            by: Who wrote the fields.
            depth: Replaces the entry's depth: `expert`, `practitioner`, `adjacent` or `novice`.
            **fields: All of `expected_result`, `detected_via`, `diagnosed_cause`, `proposed_fix` and `fix_action_type`.
                The last is `prompt_patch`, `intent_revision`, `domain_reassessment` or `capability_addition`, which
                also needs a `capability_subtype`: `build`, `buy`, `hire` or `partner`. Other fields are kept in the
                file.

        Returns:
            The entry. A correction is now `codified`, and a pair stays `paired`.

        Raises:
            ValueError: A field is missing or unusable, there is no such entry, or it is codified already.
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
        """Record two runs of an agent that differed, with hypotheses about why.

        Then `codify` the pair with its working cause. Two pairs with one cause and no run in common corroborate each
        other, and agents are then told of it.

        Args:
            domain: The kind of work. It must have a baseline.
            run_a: One run: a reference, or a mapping such as `{"ref": "runs/41"}`.
            run_b: The other run, in the same form.
            observed_differences: How the runs differed. At least one.
            diagnostic_hypotheses: At least one mapping, each with a `hypothesis` and a list of `competing_hypotheses`.
            notes: Anything else to keep with it.
            source: Who wrote it, as for `capture`. With none, it counts as a person's.

        Returns:
            The new entry, in the state `paired`.

        Raises:
            ValueError: An argument is empty or of the wrong form, the runs are the same, or the domain has no baseline.
        """
        source = "runtime" if is_inside(self._questions.store.location) else source
        files, kind = self._files, None if source is None else choice("source", source, SOURCES)
        files.require_settings()
        fields = pairs.pair_fields(
            files, self._domain(domain), (run_a, run_b), observed_differences, diagnostic_hypotheses, notes, kind
        )
        return entries.add_entry(
            files, "paired", fields["observed_differences"][0], "comparison_pair", fields, "paired"
        )

    def reject_pair(self, id: str) -> Entry:
        """Mark a pair's hypotheses as disproved. Agents are then told not to try them.

        Args:
            id: The pair's id.

        Returns:
            The pair, whose `injection_status` is now `rejected`.

        Raises:
            ValueError: There is no such entry, or it is a correction.
        """
        with self._locked() as files:
            entry, data = files.find(id, ("paired", "resolved"))
            if entry.kind != "comparison_pair":
                raise ValueError(f"{id} is a correction, and only a pair can be rejected.")
            moved = files.move(entry, data | {"injection_status": "rejected"}, entry.state, "rejected")
            return self._with_corroboration(files, moved)

    def similar(self, text: str, domain: str = "default", k: int = 5) -> list[KnownCause]:
        """Find the known causes that are nearest to a text, by its words or by the workspace's embeddings.

        Args:
            text: A correction or a cause.
            domain: Whose causes to search.
            k: The most to return.

        Returns:
            The causes, nearest first.

        Raises:
            ValueError: `text` or `domain` is blank or too long, or `k` is not a whole number of at least 1.
        """
        self._questions.store.require()
        return self._finder.similar(
            nonblank("text", text, MAX_GOAL_CHARS), nonblank("domain", domain), whole_number("k", k)
        )

    def _domains_in_use(self) -> list[str]:
        with self._files.view() as view:
            return view.domains()

    def merge_candidates(self, domain: str | None = None) -> list[MergeCandidate]:
        """Suggest pairs of causes that are likely one cause in two wordings. Nothing is merged.

        Args:
            domain: Only this domain's. By default, all. A pair never spans two domains.

        Returns:
            The pairs that are not merged yet, likeliest first.
        """
        domains = [name for name in self._domains_in_use() if domain in (None, name)]
        return sorted((c for name in domains for c in self._finder.merge_candidates(name)), key=lambda c: -c.score)

    def merge(self, cause: str, other: str, domain: str = "default", *, by: str | None = None) -> str:
        """Declare that two known causes are one, and update the domain's patterns. No entry is reworded.

        Args:
            cause: One cause. Only its first line counts, and letter case, spacing and punctuation do not.
            other: The other cause.
            domain: The domain of both.
            by: Who decided.

        Returns:
            The merge's id, which `unmerge` takes.

        Raises:
            ValueError: The domain has no baseline, no entry in it has one of the causes, or they are the same wording.
        """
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
        """Undo a merge, and update the domain's patterns.

        Args:
            id: What `merge` returned.

        Raises:
            ValueError: There is no such merge.
        """
        with self._locked() as files:
            if (merge := files.read("merges", id)) is None:
                raise ValueError(f"There is no merge with the id {id!r}.")
            files.delete("merges", id)
            detection.detect(files, str(merge.get("domain")))

    def detect(self, domain: str | None = None, *, min_members: int | None = None) -> list[Pattern]:
        """Make or update a pattern for each cause that recurs.

        Args:
            domain: Only this domain. By default, every domain that has a baseline.
            min_members: How many entries make a pattern. By default, the config's `pattern_promotion_threshold`.

        Returns:
            What `patterns(domain)` now returns, which includes those that did not change.

        Raises:
            ValueError: The named domain has no baseline, or `min_members` is not a whole number of at least 1.
        """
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
        """List the patterns that `detect` has found, with their freshness as of now.

        Args:
            domain: Only this domain's. By default, all.

        Returns:
            The patterns, strongest first. Addressed, archived and retired ones are listed too.
        """
        files = self._files
        with files.view() as view:
            stored = [pattern for pattern in view.patterns(domain) if pattern.status not in ("dissolved", "merged")]
            notes = view.notes(domain)

        @cache
        def failed(name: str) -> set[str]:
            return failed_fixes((e for e in notes if e.domain == name), (p for p in stored if p.domain == name))

        shown = (
            replace(p, recommended_fix=None)
            if p.status == "retired" or (failed(p.domain) and cause_key(p.recommended_fix or "") in failed(p.domain))
            else p
            for p in stored
        )
        settings, now = cache(files.settings), files.clock()
        return strongest_first(settings(pattern.domain).as_of(pattern, now) for pattern in shown)

    def context(
        self,
        domain: str,
        agent_class: str | None = None,
        query: str | None = None,
        token_budget: int | None = None,
        *,
        prompts: PromptSource = None,
    ) -> LessonBlock:
        """Build the block of lessons to put in an agent's input.

        It has the enforced lessons, and then patterns, corrections, what is ruled out, and what works, each with its
        date. Each of those four has a share of the budget, and one that was said many times takes one place.

        Args:
            domain: Whose lessons. They never cross domains.
            agent_class: Leaves out the lessons that are about another agent. By default, none are left out.
            query: The task at hand. Inside each layer, the lessons that share its words come first.
            token_budget: The block's largest size, in estimated tokens. By default, the config's
                `default_token_budget`. Only enforced lessons can go over it.
            prompts: Replacements for the built-in prompts, as `{name: text or path}` or a folder. This uses `lessons`.

        Returns:
            The block, whose `text` is empty if there are no lessons.

        Raises:
            ValueError: `domain` is blank, `token_budget` is not a whole number of at least 1, or a replacement prompt
                is unusable.
        """
        if token_budget is not None:
            whole_number("token_budget", token_budget)
        name = nonblank("domain", domain)
        return choose(self._files, Prompts(prompts), name, agent_class, [query] if query else [], token_budget).block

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
        """Close a codified or paired entry, or say later whether a resolved entry's fix held.

        Args:
            id: The entry's id.
            outcome: What came of it.
            held: Whether the fix worked, or `None` if that is not known yet. `False` rules the fix out, and agents are
                told so.
            fix_applied: The fix that was made, if it was not the proposed one.
            notes: Anything else to keep with it.
            fixed_by_tool: The tool that fixed it, which lowers that tool's `net_pattern_delta`.
            source: Who wrote `fix_applied`, as for `capture`. What a program wrote is never shown to agents.

        Returns:
            The entry, in the state `resolved`.

        Raises:
            ValueError: An argument is unusable, there is no such entry, it is raw or archived, or it is resolved
                already and `held` is `None`.
        """
        details = {"fix_applied": fix_applied, "notes": notes, "fixed_by_tool": fixed_by_tool, "source": source}
        with self._locked() as files:
            return entries.resolve(files, id, outcome, held, **details)

    def archive(self) -> list[Entry]:
        """Archive each entry that has been resolved for the config's `archive_after_days`, and update patterns.

        Returns:
            The entries that this call archived.
        """
        with self._locked() as files:
            due = entries.due_for_archive(files, self.entries(state="resolved"))
            moved = [files.move(*files.find(entry.id, ["resolved"]), "archived", "archived") for entry in due]
            for domain in sorted({entry.domain for entry in moved}):
                detection.detect(files, domain)
        return moved

    def forget(self, id: str) -> list[str]:
        """Erase an entry, what was derived from it, and its words in the journal. Applied edits and git history stay.

        Args:
            id: The entry's id.

        Returns:
            The paths of the erased files, inside the workspace.

        Raises:
            ValueError: There is no such entry.
        """
        with self._locked() as files:
            return forgetting.forget(files, self._questions, self._erase_copies, id)

    def validate(self) -> list[validator.Problem]:
        """Check the ledger's files, as after a hand edit or a merge. Conflict markers in any file are an error.

        Returns:
            The errors and warnings, each with its file and line. It is empty if all is well.
        """
        return validator.validate(self._files)

    def recommendations(self, domain: str | None = None) -> list[Recommendation]:
        """List the recommendations, in every state.

        Args:
            domain: Only this domain's. By default, all.

        Returns:
            The recommendations in the order of their ids, which open with the day that they were drafted.
        """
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
        """Draft a fix for a pattern, for a person to approve. No file of yours is changed.

        Args:
            pattern_id: The pattern's id.
            notes: Anything else to keep with it.
            fix: The fix's text. By default, the pattern's `recommended_fix`.
            file: The file to add it to. By default, the first of the pattern's `related_files` that may be edited, or
                else the only file on the allow-list.
            root: The folder that `files` are in. By default, the one that holds the workspace, or for a database the
                current one.
            files: The allow-list: names or globs that may be edited. By default, the config's `editable_files`.

        Returns:
            The recommendation, in the state `draft`. It has a `diff` if the fix edits a file and one was chosen.

        Raises:
            ValueError: There is no such pattern, it has expired, it has no fix that is not ruled out, or the file may
                not be edited or cannot take the fix.
        """
        with self._locked() as stored:
            if (pattern := next((p for p in self.patterns() if p.id == pattern_id), None)) is None:
                raise ValueError(f"There is no pattern with the id {pattern_id!r}.")
            text = entries.optional("fix", fix, 4000)
            records = len(self.entries(pattern.domain))
            data = recommendations.draft(stored, pattern, records, stored.editable(root, files), text, file)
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
        """Change a recommendation's fix or file, or catch up with a file that changed.

        Args:
            id: A recommendation that is a draft, or approved and not yet applied.
            fix: The new text. By default, it stays.
            file: The new file. By default, it stays.
            root: The folder that `files` are in, as for `recommend`.
            files: The allow-list, as for `recommend`.

        Returns:
            The recommendation, back in the state `draft`. It needs approving again.

        Raises:
            ValueError: There is no such recommendation, or the file may not be edited or cannot take the fix.
            AlreadyAnswered: It was rejected or applied.
        """
        with self._locked() as stored:
            data = recommendations.load(stored, id)
            if read_recommendation(data).state == "rejected" or "applied" in data:
                recommendations.refuse_second_decision(data)
            text = entries.optional("fix", fix, 4000)
            data = recommendations.with_fix(stored, data, stored.editable(root, files), text, file)
            approval = as_mapping(data.get("approval")) | {
                "status": "pending_user",
                "approved_by": None,
                "approved_at": None,
            }
            return recommendations.save(stored, data | {"state": "draft", "approval": approval})

    def _decide(self, id: str, action: str, message: str | None, by: str | None) -> Recommendation:
        self._questions.store.require_person()
        answer = read_answer({"action": action, "message": message, "by": by}, "approval")
        with self._locked() as files:
            data = recommendations.load(files, id)
            recommendations.refuse_second_decision(data)
            asked = self._questions.find(read_recommendation(data).question_id or "")
            if asked and not asked.closed:  # The inbox and this call share one first answer.
                self._questions.answer(asked.id, answer)
            return recommendations.decide(files, data, answer)

    def approve(self, id: str, message: str | None = None, *, by: str | None = None) -> Recommendation:
        """Record a person's approval of a draft, and answer its open question if it has one. Then call `apply`.

        Args:
            id: The recommendation's id.
            message: A note to keep with the decision.
            by: Who approves.

        Returns:
            The recommendation, in the state `approved`.

        Raises:
            ValueError: There is no such recommendation, or `message` or `by` is unusable.
            AlreadyAnswered: Someone decided first, here or in the inbox.
        """
        return self._decide(id, "approve", message, by)

    def reject(self, id: str, message: str | None = None, *, by: str | None = None) -> Recommendation:
        """Record a person's rejection of a draft, and answer its open question if it has one.

        The recommendation is kept, and its pattern stays open.

        Args:
            id: The recommendation's id.
            message: Why it is rejected.
            by: Who rejects.

        Returns:
            The recommendation, in the state `rejected`.

        Raises:
            ValueError: There is no such recommendation, or `message` or `by` is unusable.
            AlreadyAnswered: Someone decided first, here or in the inbox.
        """
        return self._decide(id, "reject", message, by)

    def apply(self, id: str, *, root: Root = None, files: Sequence[str] | None = None) -> Recommendation:
        """Carry out an approved fix, resolve its entries, and mark its pattern as `addressed`.

        By its `fix_action_type`, the fix is added to a file, becomes a follow-up task, or revises the domain's
        baseline. A second call changes nothing, or finishes a call that was killed.

        Args:
            id: The recommendation's id.
            root: The folder that `files` are in, as for `recommend`.
            files: The allow-list, as for `recommend`.

        Returns:
            The recommendation, in the state `applied`.

        Raises:
            ValueError: There is no such recommendation, it is a draft or was rejected, or its file was never chosen,
                may not be edited, or has changed since the diff. For a changed file, call `redraft`.
        """
        with self._locked() as stored:
            return applying.apply(stored, recommendations.load(stored, id), stored.editable(root, files))
