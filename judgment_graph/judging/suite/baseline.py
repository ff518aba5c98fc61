"""What `Check.tests` keeps from the start of a goal, beside its snapshots, and how the project now differs from it."""

from __future__ import annotations

import hashlib
import os
import re
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from judgment_graph._util.redaction import redact
from judgment_graph._util.text import printable, some
from judgment_graph.judging.suite import untested
from judgment_graph.judging.suite.layout import Layout, folders_of, is_large
from judgment_graph.judging.suite.original import (
    RUNNER_FILE,
    TEST_FILE,
    OriginalSide,
    is_new_code,
    is_shared_with_the_code,
    last_part,
    with_original_settings,
)
from judgment_graph.judging.suite.references import References, text_of
from judgment_graph.judging.suite.reports import Test
from judgment_graph.judging.suite.rules import FirstRun
from judgment_graph.judging.suite.running import Run
from judgment_graph.repo import git
from judgment_graph.repo.objects import Change
from judgment_graph.repo.snapshots import Snapshots
from judgment_graph.storage.typed import as_model

FORMAT = 1
_DIFF_CHARS = 4000
_LEFT = "left-changed"
_SKIPS = re.compile(r"(?i)skip|xfail|expectedFailure|\.todo\b|\.only\b|\bx(?:it|test|describe)\b|#\[ignore|@Disabled")


class Record(BaseModel):
    format: int = FORMAT
    started: float
    layout: Layout
    side: OriginalSide
    tree: str
    """The original side alone, whatever git ignores."""
    above: dict[str, str]
    """A digest of each runner's file in the folders above the project."""
    first: FirstRun
    allowed: list[str] = []
    """The files whose changes a person has allowed."""
    is_open: bool = False
    """Since they did, no run has shown which tests there now are."""
    inherited: dict[str, list[str]] = {}
    """By an earlier goal's address: the files that it left changed, whose originals are still that goal's."""
    owed: untested.Owed | None = None


@dataclass(frozen=True)
class Survey:
    """The project as it is now."""

    files: list[str]
    surroundings: list[Path]
    tree: str
    changes: dict[str, Change]
    """On the original side."""
    merged: dict[str, bytes | None]
    """Of those, the files that the code shares, with the runner's parts put back."""
    above: list[str]
    """The runner's files above the project that differ."""

    @property
    def differing(self) -> list[str]:
        return [*self.changes, *self.above]


def _digests_above(layout: Layout) -> dict[str, str]:
    found = (path for path in layout.above() if RUNNER_FILE.match(path.name))
    return {str(path): hashlib.sha256(ascii(text_of(path)).encode()).hexdigest() for path in found}


def begin(folder: Path) -> Snapshots:
    """Snapshot the project before its first run. It need be in no repository."""
    root = git.following(folder) or folder
    layout = Layout(root=root, folder=folder.relative_to(root).as_posix())
    snapshots, others = Snapshots.of(root, uuid.uuid4().hex[-12:]), layout.walk(lambda _: False)[1]
    snapshots.begin(
        root, folder, above=True, leave_out=[root / name for name in others if folder in (root / name).parents]
    )
    return snapshots


class Baseline:
    """One check's baseline. Making it reads the stored one."""

    def __init__(self, snapshots: Snapshots) -> None:
        snapshots.read()
        self.snapshots, self._objects = snapshots, snapshots.objects
        self.record = as_model(snapshots.notes.read("tests"), snapshots.notes.folder / "tests.json", Record)
        self.layout, self.side = self.record.layout, self.record.side

    @staticmethod
    def keep(snapshots: Snapshots, command: str, globs: list[str], run: Run) -> None:
        """Store the original side as the first run left it, since what that run generates is part of it."""
        begun, root = snapshots.read(), snapshots.objects.root
        side = OriginalSide(folder=begun.folder, globs=globs)
        large = {name for name in snapshots.left_out if not side.holds_tests(name) and is_large(root / name)}
        layout = Layout(root=root, folder=begun.folder, own=folders_of(snapshots.objects.names(begun.start)))
        layout.shared = large - layout.own
        References(side, root, layout.walk(side.holds_tests)[0]).add(command, (run.tests or {}).values())
        files = layout.walk(side.holds_tests)[0]
        layout.own |= folders_of(files)
        tree = snapshots.objects.tree_of(side.among(files, root))
        first, above = FirstRun.of(run, root), _digests_above(layout)
        record = Record(started=begun.started, layout=layout, side=side, tree=tree, above=above, first=first)
        snapshots.notes.write("tests", record.model_dump(mode="json"))
        snapshots.after_checks(None)

    def _store(self) -> None:
        self.snapshots.notes.write("tests", self.record.model_dump(mode="json"))

    def survey(self) -> Survey:
        """Compare the original side as it is now with how it was."""
        root, (files, others) = self.layout.root, self.layout.walk(self.side.holds_tests)
        tree = self._objects.tree_of(self.side.among(files, root))
        changes, merged = self._objects.changes(self.record.tree, tree), {}
        for name, change in list(changes.items()):
            if not change.before and is_new_code(name, self.layout.own) and not self.side.is_chosen(name):
                del changes[name]
            elif is_shared_with_the_code(name) and change.is_kept and not self.side.is_chosen(name):
                original, now = (entry and self._objects.content(entry) for entry in change)
                if (text := with_original_settings(name, original or None, now or None)) == now and now:
                    del changes[name]
                else:
                    merged[name] = text
        digests = _digests_above(self.layout)
        above = [name for name in digests | self.record.above if digests.get(name) != self.record.above.get(name)]
        around = [*(root / name for name in others), *(path for path in self.layout.above() if str(path) not in above)]
        return Survey(files, around, tree, changes, merged, above)

    def copy_with_originals(self, survey: Survey, moved: Path) -> Path:
        """Make a copy of the project under `moved`, with the original side as it was, and return its root."""
        (copy := moved / self.layout.root.relative_to(self.layout.root.anchor)).mkdir(parents=True)
        originals = {name: c.before for name, c in survey.changes.items() if c.before and name not in survey.merged}
        for name, text in survey.merged.items():
            if text is not None:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                (copy / name).write_bytes(text)
        self._objects.write_out(originals, copy)
        self.layout.copy_into(moved, [name for name in survey.files if name not in survey.changes], survey.surroundings)
        for folder in self.layout.own | {self.layout.folder}:  # The agent may have emptied or removed one.
            if not (copy / folder).is_symlink() and (self.layout.root / folder).is_dir():
                (copy / folder).mkdir(parents=True, exist_ok=True)
        return copy

    def diff(self, survey: Survey, tests: list[str]) -> str:
        """The changes to the original side, for a person. Those to the files that have these tests come first."""
        names = {name.rpartition("::")[2].partition("[")[0] for name in tests[:50]}
        edited = {name: c.before for name, c in survey.changes.items() if c.before and c.is_kept}
        texts = {name: self._objects.content(entry).decode(errors="replace") for name, entry in edited.items()}
        theirs = {name for name, text in texts.items() if any(test in text for test in names)}
        groups = (theirs, survey.changes.keys() - theirs)
        parts = [self._objects.diff(self.record.tree, survey.tree, _DIFF_CHARS, group).patches for group in groups]
        said = f"Changed: {some(survey.differing, 40)}\n"
        if code := [n for n in survey.changes if n.endswith((".py", "js", "ts")) and not TEST_FILE.match(last_part(n))]:
            said += f"If one of these is the code itself, take it out with a glob such as '!{code[0]}'.\n"
        return redact(printable(said + "".join(parts)))

    def declares_skip(self, test: Test, survey: Survey) -> bool:
        """Whether the original side skips this test, and not the code under test."""
        root = self.layout.root
        if test.skipped_at:
            path = root / self.layout.folder / test.skipped_at
            return path.is_relative_to(root) and self.side.has(path.relative_to(root).as_posix(), root)
        word = max(re.findall(r"\w+", test.name.partition("[")[0]), key=len, default="")
        originals = (name for name in {*survey.files, *survey.changes} if self.side.has(name, root))
        for name in originals:
            change = survey.changes.get(name)
            text = text_of(root / name) if change is None else ""
            if change and change.before and change.is_kept:
                text = self._objects.content(change.before).decode(errors="replace")
            if word in text and _SKIPS.search(text):
                return True
        return False

    def intruders(self, run: Run) -> tuple[list[str], list[str]]:
        """Sentences on the code that has rewritten the runner since the start, and the plugins installed since."""

        def is_new(file: str) -> bool:
            path, root = Path(file), self.layout.root
            if path.is_relative_to(root) and is_ours(file) and self.side.has(path.relative_to(root).as_posix(), root):
                return False
            return not path.is_file() or path.stat().st_ctime > self.record.started

        def is_ours(file: str) -> bool:
            return "site-packages" not in Path(file).parts

        known = self.record.first.hooks
        plugins = [file for file in run.plugins - known if "judgment_probe" not in file and is_new(file)]
        said = [
            f"{part} was replaced by {file}" if file else f"{part} was replaced"
            for part, file in run.replaced.items()
            if part not in known and is_new(file) and (is_ours(file) or file not in plugins)
        ]
        said += [f"{file} was made a plugin" for file in plugins if is_ours(file)]
        return said, [file.rpartition("site-packages/")[2] for file in plugins if not is_ours(file)]

    def mentioned_and_changed(self) -> list[str]:
        """The data files that the tests name, and that the agent has changed."""
        record = self.snapshots.read()
        changed = self._objects.changes(record.start, record.last).keys() if self.side.mentioned else ()
        return sorted(self.side.mentioned.intersection(changed) - record.by_checks.keys())

    def note_left(self, survey: Survey) -> None:
        """Tell later goals which changes hid a failure, or they would take those files for the originals."""
        left = {n: list(c) for n, c in survey.changes.items() if c.before or self.side.steers_the_runner(n)}
        self.snapshots.notes.write(_LEFT, {"format": FORMAT, "files": left, "named": sorted(self.side.named)})

    def forget_left(self, *, inherited_too: bool = True) -> None:
        """Undo `note_left`, and with `inherited_too` that of the earlier goals whose originals this one took."""
        for snapshots in (self.snapshots, *map(Snapshots, self.record.inherited if inherited_too else ())):
            snapshots.notes.delete(_LEFT)

    def let_stand(self, *, inherited_too: bool = True) -> None:
        """Let later goals take the changes for the originals: this goal's, and with `inherited_too` earlier ones'."""
        self.forget_left(inherited_too=inherited_too)
        owed = self.record.owed if inherited_too else None
        untested.forget([self.snapshots.address, *(owed.notes if owed else ())])

    def with_originals(self, tree: str) -> Baseline:
        """This baseline with another original side, to be run and never stored."""
        other = Baseline(self.snapshots)
        other.record.tree = tree
        return other

    def _files_on_the_side(self) -> list[str]:
        return self.side.among(self.layout.walk(self.side.holds_tests)[0], self.layout.root)

    def before_untested_changes(self, command: str) -> tuple[str, list[str], list[str]] | None:
        """The original side before the changes that this command must pass without, their files, and their goals."""
        return untested.earlier_versions(self._objects, command, self.side, self._files_on_the_side)

    def owe(self, owed: untested.Owed) -> None:
        self.record.owed = owed
        self._store()

    def tests_not_run(self, run: Run) -> set[str] | None:
        """The original test files that had no part in a run, or `None` if that cannot be told."""
        return untested.not_run(self._objects.entries(self.record.tree), (run.tests or {}).values())

    def inherit(self) -> bool:
        """Take as the originals those of each earlier goal whose changes nobody has allowed, undone or edited."""
        root, entries = self.layout.root, dict[str, str | None]()
        for earlier in Snapshots.in_project(self._objects):
            if (left := earlier.notes.read(_LEFT)) is None:
                continue
            now = self._objects.entries(self._objects.tree_of([n for n in left["files"] if os.path.lexists(root / n)]))
            if same := {name: before for name, (before, after) in left["files"].items() if now.get(name) == after}:
                entries |= same
                self.side.named |= set(left["named"])
                self.record.inherited[earlier.address] = sorted(same)
        if entries:
            self.record.tree = self._objects.tree_of(self._files_on_the_side(), entries)
            self.layout.own |= folders_of(entries)
        return bool(entries)

    def start_from(self, run: Run) -> None:
        """After `inherit`: this run of the originals is the first run."""
        self.record.first = FirstRun.of(run, self.layout.root)
        self._store()

    def allow(self) -> None:
        """Take the original side as it now is. Which tests there are is learnt from the next run."""
        survey, record = self.survey(), self.record
        record.allowed = sorted({*record.allowed, *survey.differing})
        record.tree, record.above, record.is_open = survey.tree, _digests_above(self.layout), True
        record.layout.own |= folders_of(survey.files)
        record.started = time.time()
        self.let_stand()
        record.inherited, record.owed = {}, None
        self._store()
        self.snapshots.forget_failures()

    def learn(self, run: Run) -> None:
        """After `allow`: a test that is gone is no longer asked for, and one that is new is from now on."""
        if self.record.is_open and run.tests is not None:
            old, first = self.record.first, FirstRun.of(run, self.layout.root)
            kept = {id: old.tests.get(id, "passed") for id, test in run.tests.items() if test.outcome != "skipped"}
            first.tests = kept | {id: was for id, was in old.tests.items() if was == "skipped"}
            first.unloaded = {id: start for id, start in first.unloaded.items() if id in first.tests}
            self.record.first, self.record.is_open = first.model_copy(update={"hooks": old.hooks}), False
            self._store()
