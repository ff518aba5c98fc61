"""Replaying the cases with the prompts as they are at a git commit and as they are now. It writes nothing."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.redaction import Redactor
from judgment_graph._util.text import one_line, some
from judgment_graph.errors import StorageError
from judgment_graph.refining.candidates import FileSet
from judgment_graph.refining.memory import Tally
from judgment_graph.refining.not_worse import NotWorse, Standing
from judgment_graph.refining.replays import Replays, ReplayTask
from judgment_graph.refining.reports import side_of
from judgment_graph.refining.run import Json
from judgment_graph.refining.settings import Settings
from judgment_graph.refining.significance import Trial
from judgment_graph.repo import git
from judgment_graph.storage.edits import Editable

_LINK, _SUBMODULE = "120000", "160000"
_NOTHING_PASSES = "No case passes, before or after, so a drop could not be seen. Add one that does."


def _how_to_find_a_base(root: Path) -> str:
    if git.run(root, "remote").strip():
        return "Check its name, or fetch it first, as a shallow clone in CI must."
    branches = git.run(root, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()
    advice = f"Give HEAD, or a local branch: {some(branches)}." if branches else "Commit the prompts first."
    return f"This repository has no remote. {advice}"


def commit_of(root: Path, ref: str) -> str:
    """The id of the commit that `ref` names. Raises `ValueError` unless the folder is in a repository that has it.

    If the folder is in a submodule and we are not, `ref` is the outer repository's, and this is what it points to.
    """
    try:
        top = git.top_of(root)
    except StorageError as error:
        raise ValueError(f"The graph's files are under {root}, which is in no git repository. {error}") from error
    outer = git.run(top, "rev-parse", "--show-superproject-working-tree").removesuffix("\n")
    if outer and not Path.cwd().resolve().is_relative_to(top):
        place = top.relative_to(Path(outer).resolve()).as_posix()
        ref = git.run(outer, "rev-parse", "--verify", f"{commit_of(Path(outer), ref)}:{place}").strip()
    try:
        return git.run(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
    except StorageError as error:
        raise ValueError(f"Git knows no commit {ref!r}. {_how_to_find_a_base(root)}") from error


def _renamed(root: Path, commit: str) -> dict[str, str]:
    """Today's name of each file that git takes for renamed since the commit."""
    fields = git.names_in(
        git.run(root, "diff", "--name-status", "--diff-filter=R", "-M", "--relative", "-z", commit, "--")
    )
    return dict(zip(fields[1::3], fields[2::3], strict=True))


class _Blob(NamedTuple):
    """A file of a commit, which may be a submodule's."""

    folder: Path
    address: str
    is_link: bool

    def write_to(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.is_link:
            path.symlink_to(git.run(self.folder, "cat-file", "blob", self.address))
        else:
            path.write_bytes(os.fsencode(git.run(self.folder, "cat-file", "--filters", self.address)))


def _blobs(commit: str, listed: Editable, under: str = "") -> Iterator[tuple[str, _Blob]]:
    """A commit's files by name, with those of each submodule that could hold a prompt."""
    folder = listed.root / under
    for line in git.names_in(git.run(folder, "ls-tree", "-r", "-z", commit)):
        about, _, name = line.partition("\t")
        mode, _, id = about.split()
        if mode != _SUBMODULE:
            yield under + name, _Blob(folder, f"{commit}:./{name}", mode == _LINK)
        elif listed.reaches(Path(under, name)) and not _is_unused(folder, commit, name):
            try:
                yield from _blobs(id, listed, f"{under}{name}/")
            except StorageError as error:
                raise ValueError(
                    f"`files` reaches into the submodule {under}{name}, and that folder lacks the base's commit "
                    f"{id[:12]}. Check it out with its history, and move or remove it in a change of its own."
                ) from error


def _is_unused(folder: Path, commit: str, submodule: str) -> bool:
    """Whether it is not checked out and has not moved, so that it is the same on both sides."""
    if (folder / submodule / ".git").exists():
        return False
    return not git.run(
        folder, "diff", "--name-only", "--ignore-submodules=dirty", commit, "--", f":(literal){submodule}"
    )


def files_at(commit: str, editable: Editable) -> FileSet:
    """The listed files as a checkout of that commit would have them, through a copy in a temporary folder.

    A file that has been renamed since goes by today's name, which is the one that today's code asks for. But one
    that has been moved in beside a glob's other files was no prompt then.
    """
    listed = Editable(editable.root, [*editable.files, *(editable.split(name)[0] for name in editable.files)], None)
    blobs = dict(_blobs(commit, listed))
    new_entries = replace(listed, files=listed.unmatched(blobs))
    renamed = {
        old: new
        for old, new in _renamed(editable.root, commit).items()
        if new_entries.lists(Path(new)) or (listed.lists(Path(old)) and listed.lists(Path(new)))
    }
    with tempfile.TemporaryDirectory() as folder:
        for old, blob in blobs.items():
            if listed.lists(name := Path(renamed.get(old, old))) and ".." not in name.parts:
                blob.write_to(folder / name)
        workspace = None
        if editable.workspace and editable.workspace.is_relative_to(editable.root):
            workspace = Path(folder, editable.workspace.relative_to(editable.root))
        try:
            return FileSet.of(Editable(Path(folder), editable.files, workspace), lenient=True)
        except ValueError as error:
            raise ValueError(f"At {commit[:12]}: {error}") from error


def missing_from(base: FileSet, now: FileSet, editable: Editable) -> list[str]:
    """The entries of `files` for which the base has nothing. Raises `ValueError` for what cannot be checked."""
    if links := editable.links_out():
        raise ValueError(
            f"{some(links)} is a link that leads out of `files`, so it could not be checked. List its target too."
        )
    if unknown := editable.unmatched({*base.files, *now.files}):
        raise ValueError(
            f"Nothing under {editable.root} matches {some(unknown)} of `files`, at the base or now, so it could not be "
            "checked. FILE#NAME needs a YAML, JSON or Python file."
        )
    return editable.unmatched(base.files)


def _standing(
    replays: Replays, rule: NotWorse, settings: Settings, base: FileSet, now: FileSet
) -> Steps[tuple[Standing, dict[str, Trial]]]:
    """Replay both sides in rounds until the rule has a result. Returns that, and each case's replays."""
    counts = dict.fromkeys(settings.case_hashes, rule.screen)
    while True:
        yield from replays.run(
            ReplayTask(side, case, n) for case, count in counts.items() for n in range(count) for side in (base, now)
        )
        for side, words in ((base, "at the base"), (now, "with the change")):
            if gap := replays.why_incomplete(side, counts, words):
                return Standing("undecided", gap), {}
        sides = {case: [replays.outcomes(side, case, count) for side in (base, now)] for case, count in counts.items()}
        if not any(outcome.passed for both in sides.values() for side in both for outcome in side):
            return Standing("undecided", _NOTHING_PASSES), {}
        trials = {
            case: Trial(old, new, settings.tolerance)
            for case, (old, new) in sides.items()
            if any(o.passed is not None for o in old)
        }
        if not trials:
            return Standing("undecided", "Every case was skipped at the base."), {}
        if (standing := rule.assess(trials)).result:
            return standing, trials
        counts = {case: counts[case] + (case in standing.replay_next) for case in trials}


def check(
    settings: Settings,
    rule: NotWorse,
    base: FileSet,
    now: FileSet,
    redactor: Redactor,
    on_progress: Callable[[int, int], None],
    missing: Sequence[str] = (),
) -> Json:
    """The `result`, its `reason`, and each case before and after. No saved replay is used: the code may differ."""
    changed = sorted(name for name in base.texts | now.texts if base.texts.get(name) != now.texts.get(name))
    trials, tally = dict[str, Trial](), Tally()
    if missing:  # The base kept that text somewhere else, or did without it.
        standing = Standing("undecided", f"The base has no {some(missing)}, so it cannot be replayed as it was.")
    elif changed:
        replays = Replays(settings, tally, redactor, on_progress)
        standing, trials = effects.run(_standing(replays, rule, settings, base, now))
    else:
        standing = Standing("not worse", "No prompt has changed, so nothing was replayed.")
    labels = dict.fromkeys(standing.doubts, "behind") | dict.fromkeys(standing.broken, "broken")
    rounds = min((len(trial.before) for trial in trials.values()), default=0)
    rows: list[Json] = [
        {"id": id, "before": side_of(trial.before), "after": side_of(trial.after), "outcome": labels.get(id)}
        | {"goal": one_line(redactor(str(settings.cases_by_id[id].get("goal") or "")), 200)}
        for id, trial in trials.items()
    ]
    return {
        "result": standing.result,
        "reason": redactor(standing.reason),
        "changed": changed,
        "margin": rule.margin,
        # Over the whole rounds alone: later replays go to chosen cases.
        "before": side_of([outcome for trial in trials.values() for outcome in trial.before[:rounds]]),
        "after": side_of([outcome for trial in trials.values() for outcome in trial.after[:rounds]]),
        "cases": sorted(
            rows, key=lambda row: (row["outcome"] != "broken", row["after"]["passed"] - row["before"]["passed"])
        ),
        "replays": 2 * sum(len(trial.before) for trial in trials.values()),
        "tokens": tally.cost()["spent"],
    }
