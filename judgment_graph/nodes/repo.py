"""What the nodes do with a goal's files: snapshots around each verdict, the best attempt, and a person's changes.

The state holds only the snapshots' address, so no node but the first needs to be told of the folder.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from judgment_graph._util.redaction import redact
from judgment_graph._util.text import describe
from judgment_graph.deciding import feedback
from judgment_graph.deciding.judgment import Judgment, built_in_snapshots, changed, checks_of, suite_addresses
from judgment_graph.errors import StorageError
from judgment_graph.judging.work import Work
from judgment_graph.prompts import Prompts
from judgment_graph.repo import digests, git
from judgment_graph.repo.diffs import DIFF_CHARS
from judgment_graph.repo.snapshots import Snapshots, Taken

DIFF = "git_diff, since the start of the goal"
_TRIED_CHARS = 2000


@dataclass(frozen=True)
class Repo:
    """The folder whose files are the work."""

    folder: Path
    above: bool = False
    """Whether the files that git tracks above it are too."""

    def snapshots(self, goal_id: str) -> Snapshots:
        return Snapshots.of(git.following(self.folder) or self.folder, goal_id)

    def begin(
        self, goal_id: str, thread_id: str | None, leave_out: Iterable[Path], start: tuple[Path, str] | None = None
    ) -> Snapshots:
        root = git.following(self.folder) or self.folder
        snapshots = Snapshots.of(root, goal_id)
        snapshots.begin(root, self.folder, above=self.above, thread_id=thread_id, leave_out=leave_out, start=start)
        return snapshots


def checked_repo(repo: str | os.PathLike[str] | Repo | None) -> Repo | None:
    """Validate a `repo` argument."""
    if repo is None or isinstance(repo, Repo):
        return repo
    if not isinstance(repo, str | os.PathLike):
        raise TypeError(f"repo must be the path of a folder, got {repo!r}.")
    if not os.fspath(repo) or not (folder := Path(repo).expanduser().resolve()).is_dir():
        raise ValueError(f"repo must be a folder in a git repository, and {os.fspath(repo)!r} is not a folder.")
    if not any((place / ".git").exists() for place in (folder, *folder.parents)):
        raise ValueError(f"repo must be a folder in a git repository, and {folder} is in none. Run `git init` there.")
    return Repo(folder)


def with_late_start(judgment: Judgment, repo: Repo | None) -> Judgment:
    """Give a goal of 0.1.0 the address of its snapshots, if `judgment run` has brought them over since it began."""
    if repo is None or "repo" in judgment["run"] or not (snapshots := repo.snapshots(judgment["run"]["id"])).exist():
        return judgment
    return changed(judgment, run={"repo": snapshots.address})


@dataclass(frozen=True)
class AttemptFiles:
    """An attempt's files, as the checks find them. `taken` is `None` if no snapshot could be taken."""

    snapshots: Snapshots
    taken: Taken | None
    work: Work
    caveats: list[str]

    @classmethod
    def take(cls, address: str, attempt: int | None, budget: int) -> AttemptFiles:
        """Snapshot the files. A failure becomes a caveat, since the checks can still settle the attempt."""
        snapshots = Snapshots(address)
        try:
            taken = snapshots.before_checks(attempt)
            diff = snapshots.diff(taken.tree, budget=budget)
        except StorageError as error:
            unknown = f"It is not known which files have changed. {describe(error)}"
            return cls(snapshots, None, Work({DIFF: f"[{unknown}]"}), [unknown])
        cut = [] if diff.is_whole else ["The judge did not see the whole diff."]
        return cls(snapshots, taken, Work({DIFF: diff.patches or diff.summary}, cut), taken.caveats)

    def changes(self, budget: int) -> tuple[dict[str, str], str]:
        """How this attempt changed each file, and its patch."""
        with suppress(StorageError):
            if self.taken:
                return self.snapshots.changes(self.taken, budget)
        return {}, ""

    def checked(self, *, failed: bool) -> None:
        if self.taken:
            self.snapshots.after_checks(self.taken, failed=failed)


def mark_best(judgment: Judgment) -> None:
    """Note the last attempt's files as the best, with what was still wrong with them."""
    if tree := judgment["run"].get("tree"):
        Snapshots(judgment["run"]["repo"]).mark_best(tree, redact(feedback.findings(judgment)))


def back_to_best(judgment: Judgment, prompts: Prompts) -> Judgment:
    """Set the last attempt's files aside for the best's. The next feedback says so, and what was tried."""
    run, best = judgment["run"], judgment["best"]
    if not best or not (tree := run.get("tree")):
        return judgment
    snapshots = Snapshots(run["repo"])
    if not (record := snapshots.read()).best:
        return judgment
    if not (tried := snapshots.diff(tree, since=record.best, budget=_TRIED_CHARS).patches):
        return judgment
    snapshots.restore(record.best, as_checked=True)
    said = feedback.set_aside(prompts, judgment, tried, record.best_findings)
    shown = snapshots.diff(record.best, budget=DIFF_CHARS // 2)
    work = {**run.get("work", {}), DIFF: shown.patches or shown.summary}
    why = f"Attempt {judgment['attempts']} did worse, so the files were put back to attempt {best['attempt']}."
    return changed(judgment, reason=f"{judgment['reason'].rstrip('.')}. {why}", run={"set_aside": said, "work": work})


def _watching(judgment: Judgment) -> Iterator[Snapshots]:
    """The goal's own snapshots or, with no `repo`, those of its tests."""
    own = judgment["run"].get("repo")
    return map(Snapshots, [own] if own else suite_addresses(judgment))


def have_moved(judgment: Judgment) -> bool:
    """Whether the files have changed since the last verdict, or may have."""
    try:
        return any(snapshots.have_moved() for snapshots in _watching(judgment))
    except StorageError:
        return True


def can_allow(judgment: Judgment) -> bool:
    """Whether the goal holds the agent to files that a person could let change."""
    checks, taken = checks_of(judgment), judgment["run"]["snapshots"]
    protects = any(check.get("protects") and check["name"] not in taken for check in checks)
    return protects or bool(built_in_snapshots(judgment, "tests") or built_in_snapshots(judgment, "unchanged"))


def with_test_notes(judgment: Judgment) -> Judgment:
    """The step with the addresses of its test checks' snapshots, which would be dropped when it ends."""
    return changed(judgment, run={"test_notes": suite_addresses(judgment)})


def _test_notes(judgment: Judgment) -> list[str]:
    """Where a step's changes to the tests are noted: with its test checks, or else with its repository."""
    return judgment["run"].get("test_notes") or list(filter(None, [judgment["run"].get("repo")]))


def hold_later_steps_to_old_tests(judgment: Judgment) -> None:
    """Have a plan's later steps pass the tests as they were before this verified step."""
    from judgment_graph.judging.suite import untested

    if not judgment["run"].get("test_notes") and (address := judgment["run"].get("repo")):
        record = (snapshots := Snapshots(address)).read()
        changes = snapshots.agents_changes(record.start, record.last)
        untested.leave(snapshots, record.start, changes, [], is_covered=False)
    untested.set_in_plan(_test_notes(judgment), True)


def release_old_tests(steps: Iterable[Judgment]) -> None:
    """Undo `hold_later_steps_to_old_tests`, once the plan is over."""
    from judgment_graph.judging.suite import untested

    untested.set_in_plan([address for judgment in steps for address in _test_notes(judgment)], False)


def accepted(judgment: Judgment, *, inherited_too: bool = True) -> None:
    """Let later goals take this goal's tests for the originals, since a person has accepted its work."""
    from judgment_graph.judging.suite.baseline import Baseline

    for address in suite_addresses(judgment):
        with suppress(StorageError):
            Baseline(Snapshots(address)).let_stand(inherited_too=inherited_too)


def allowed(judgment: Judgment, *, moved: bool) -> Judgment:
    """Take the tests and the protected files as they now are for those that the goal began with.

    The question showed the last attempt's changes, so if `keep_best` has undone that attempt it comes back first.
    """
    from judgment_graph.judging.suite.baseline import Baseline

    if "set_aside" in judgment["run"] and not moved and (tree := judgment["run"].get("tree")):
        Snapshots(judgment["run"]["repo"]).restore(tree)
    for snapshot in built_in_snapshots(judgment, "tests").values():
        Baseline(Snapshots(snapshot["at"])).allow()
    if (address := judgment["run"].get("repo")) and (snapshots := Snapshots(address)).exist():
        snapshots.forget_failures()
    again = {
        name: digests.taken_again(snapshot) for name, snapshot in built_in_snapshots(judgment, "unchanged").items()
    }
    return changed(judgment, run={"snapshots": judgment["run"]["snapshots"] | again})
