"""Applying a run and rolling it back. The intent is recorded first, so that whoever comes next can finish it."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from judgment_graph._util.text import clip
from judgment_graph.errors import StorageError
from judgment_graph.journal.index import order_at
from judgment_graph.ledger import applying, entries, recommendations
from judgment_graph.ledger.files import LedgerFiles
from judgment_graph.refining import run as transitions
from judgment_graph.refining.candidates import FileSet
from judgment_graph.refining.memory import rejection
from judgment_graph.refining.run import Json, RefinementRun
from judgment_graph.refining.run_store import RunStore, key_of
from judgment_graph.storage import changes
from judgment_graph.storage.changes import Changes, FileChanged
from judgment_graph.storage.edits import Editable, Root, has_hash

TEXTS, LITERALS, VERSIONS = "run-texts", "run-literals", "file-versions"
KEPT_VERSIONS = 20


class Writer:
    """Writes a run's edits to the files, or takes them back. The caller holds the ledger's lock."""

    def __init__(self, run_store: RunStore, ledger: LedgerFiles) -> None:
        self._run_store, self._ledger = run_store, ledger

    def portable(self, root: Path) -> str:
        """A root as it is stored.

        Relative to the project where it can be, so that a moved or copied project edits its own files.
        """
        root, home = root.resolve(), self._ledger.home.resolve()
        return str(root.relative_to(home) if self._ledger.file_store.folder and root.is_relative_to(home) else root)

    def editable(self, run: RefinementRun, root: Root = None) -> Editable:
        plan = run.plan or {}
        where = self._ledger.home / plan["root"] if root is None else Path(root).absolute()
        return Editable(where, plan["files"], self._ledger.file_store.folder)

    def _changes(self, run: RefinementRun, *, backwards: bool) -> Changes:
        texts = self._run_store.row(TEXTS, key_of(run.id))
        return {name: pair[::-1] if backwards else pair for name, pair in texts.items()}

    def require_as_gated(self, run: RefinementRun, editable: Editable, advice: str = "") -> None:
        """Raise `FileChanged` if any allow-listed file has changed since the gate, whose replays read them all."""
        then, now = (run.plan or {})["hashes"], FileSet.of(editable).files
        if changed := sorted(
            name for name in {*then, *now} if name not in now or not has_hash(now[name].text, then.get(name))
        ):
            said = f"{', '.join(changed)} under {editable.root} changed after the edit was gated"
            raise FileChanged(f"{said}, so nothing was written. {advice}".strip())

    def apply(self, run: RefinementRun, decision: Json, editable: Editable) -> RefinementRun:
        self.require_as_gated(run, editable)
        return self._begin(run, decision, editable)

    def roll_back(self, run: RefinementRun, signature: Json, editable: Editable) -> RefinementRun:
        texts = self._changes(run, backwards=True)
        try:
            changes.check(editable, texts)
        except FileChanged as error:
            advice = "Put it back, or say where the files are now with --root."
            if all(map(editable.allows, texts)):
                advice = "Undo the later change first, or take the edit out by hand. "
                advice += f"See it with: judgment refine show {run.id}"
            raise FileChanged(f"{error} {advice}") from None
        return self._begin(run, signature, editable)

    def _begin(self, run: RefinementRun, signature: Json, editable: Editable) -> RefinementRun:
        def begin(current: RefinementRun) -> RefinementRun:
            if (current.status, current.question_id) != (run.status, run.question_id):
                raise ValueError(f"Run {run.id} became {current.status} meanwhile, so nothing was written.")
            return current.changed(writing=signature, plan=(run.plan or {}) | {"root": self.portable(editable.root)})

        return self.finish(self._run_store.change(run.id, begin), editable)

    def finish(self, run: RefinementRun, editable: Editable) -> RefinementRun:
        """Write the files of a run whose intent is recorded, and record the result.

        Every step can be done again. If a file was changed by someone else, the others are put back.
        """
        backwards, signature = run.status == "applied", run.writing or {}
        texts = self._changes(run, backwards=backwards)
        if not any(map(editable.allows, texts)):  # Perhaps another machine's files: leave the work to it.
            raise StorageError(f"Run {run.id} is half written, and its files are not under {editable.root}.")
        try:
            changes.check(editable, texts)
            if run.recommendation_id and not backwards:
                applying.apply(self._ledger, recommendations.load(self._ledger, run.recommendation_id), editable)
            changes.swap(editable, texts, self._run_store.row(LITERALS, key_of(run.id)) if backwards else None)
        except ValueError:
            changes.undo(editable, texts)
            self._run_store.change(run.id, lambda run: run.changed(writing=None))
            raise
        self._keep_versions(run, texts, backwards)
        if backwards:
            self._rule_out(run)
            refused = rejection(run, ([edit] for edit in (run.candidate or {})["edits"]), signature["by"])
            return self._run_store.change(
                run.id, lambda run: self._timed(run, "undone").changed(rollback=signature, writing=None), refused
            )
        self._close_patterns(run)
        return self._run_store.change(
            run.id, lambda run: transitions.resolved(self._timed(run, "written"), "applied", signature)
        )

    def _timed(self, run: RefinementRun, event: str) -> RefinementRun:
        """Note the moment as the journal orders its goals. A decision's time has only seconds, and may be earlier."""
        return run.changed(plan=(run.plan or {}) | {event: order_at(self._run_store.clock(), time.time_ns())})

    def _keep_versions(self, run: RefinementRun, texts: Changes, backwards: bool) -> None:
        about = {"run": run.id, "rollback": backwards}
        with self._run_store.store.rows("versions") as rows:
            for name, (before, _) in texts.items():
                prefix = key_of(run.agent_id, name)
                kept = rows.scan(VERSIONS, prefix)
                newest = next(iter(kept.values()), {"number": 0})
                if not about.items() <= newest.items():
                    version = about | {"number": newest["number"] + 1, "replaced": self._run_store.now, "text": before}
                    rows.put(VERSIONS, f"{prefix}{version['number']:09}", version)
                    for key in list(kept)[KEPT_VERSIONS - 1 :]:
                        rows.delete(VERSIONS, key)

    def _patterns(self, run: RefinementRun) -> dict[str, Json]:
        return {f["key"]: run.patterns[f["key"]] for f in run.addressed if f["key"] in run.patterns}

    def _close_patterns(self, run: RefinementRun) -> None:
        if run.recommendation_id:  # Applying the recommendation has closed its pattern.
            return
        for key, pattern in self._patterns(run).items():
            texts = [e["after"] for e in (run.candidate or {})["edits"] if key in e["addresses"]]
            fix = clip("\n".join(texts).strip() or "Text was deleted.", 2000)
            applying.close_pattern(
                self._ledger, pattern["domain"], pattern["id"], pattern["members"], fix, resolved_by_run_id=run.id
            )

    def _rule_out(self, run: RefinementRun) -> None:
        """A fix that was taken back did not hold. An entry may have been forgotten or archived since."""
        for member in (member for pattern in self._patterns(run).values() for member in pattern["members"]):
            with suppress(ValueError):
                if self._ledger.find(member)[0].state == "resolved":
                    entries.resolve(self._ledger, member, "The fix was rolled back.", False)
        for pattern in self._patterns(run).values():
            applying.reopen_pattern(self._ledger, pattern["id"])
