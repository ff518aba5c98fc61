"""The steps of `Check.tests`: the first run, and an attempt's two."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.text import count, some
from judgment_graph.judging.commands import Command, repeated, shell_words
from judgment_graph.judging.suite import baseline as baselines
from judgment_graph.judging.suite import untested
from judgment_graph.judging.suite.baseline import Baseline, Survey
from judgment_graph.judging.suite.layout import folders_of
from judgment_graph.judging.suite.original import TEST_FILE, last_part
from judgment_graph.judging.suite.rules import Findings, FirstRun, examine, in_words
from judgment_graph.judging.suite.running import Run, make_scratch, redirect_imports, run_tests, with_probe_first
from judgment_graph.judging.verdict import CheckResult
from judgment_graph.repo.objects import MAX_FILE_BYTES
from judgment_graph.repo.snapshots import Snapshots

T = TypeVar("T")
_AS_THEY_WERE = "The tests were also run as they were at the start, without your changes to {}."
_BEFORE_EARLIER_GOALS = "An earlier goal changed {}, and nobody has allowed that. The tests were also run without it."
_FIX_THE_CODE = "Fix the code. If the goal needs such a change, keep it and say why: a person can allow it."


class _Scratch:
    def __init__(self) -> None:
        self.path = make_scratch()

    def release(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def _in_scratch(work: Callable[[Path], Steps[T]]) -> Steps[T]:
    scratch = yield from effects.acquire(_Scratch)
    return (yield from effects.releasing(scratch, work(scratch.path)))


def _from_root(glob: str, folder: Path, root: Path) -> str:
    """A user's glob as a line of a `.gitignore` at the root. One with no slash matches at any depth."""
    sign, glob = ("!", glob[1:]) if glob.startswith("!") else ("", glob)
    if is_real := os.path.lexists(folder / glob):  # A real name such as `app/[id].json` is not a pattern.
        glob = os.path.join((folder / glob).parent.resolve(), (folder / glob).name)
    path = Path(os.path.normpath(folder / (glob if "/" in glob.rstrip("/") else f"**/{glob}")))
    if not path.is_relative_to(root):
        raise ValueError(f"{glob!r} in files is outside the project, which is {root}")
    name = path.relative_to(root).as_posix()
    return f"{sign}/" + (re.sub(r"[][*?\\]", r"\\\g<0>", name) if is_real else name)


@dataclass(frozen=True)
class Suite:
    command: Command
    report: str | None
    files: list[str]
    only_regressions: bool
    repeat: int
    is_carried: bool = False
    """It is a finished step's, run in a later step whose own tests are others."""

    def _run(self, command: Command) -> Steps[Run]:
        return _in_scratch(lambda scratch: run_tests(command, self.report, scratch))

    def _refuse_unknown_program(self, run: Run, folder: Path) -> None:
        """Raise `ValueError` if the command's own program is not found.

        A script that fails in the same way may only be calling a program that the agent has yet to write.
        """
        program = next((word for word in shell_words(self.command.text) if "=" not in word), "")
        is_found = shutil.which(folder / program if "/" in program else program, path=self.command.env.get("PATH"))
        if self.command.could_not_start(run.finished) and not is_found and program in run.finished.output:
            raise ValueError(f"the command cannot start: {run.finished.output}")

    def start(self) -> Steps[dict[str, Any]]:
        """Snapshot the project and run the tests once. What is returned is all that the checkpoint holds."""
        folder = yield from effects.offload(Path(self.command.cwd or ".").resolve)
        if not (yield from effects.offload(folder.is_dir)):
            raise ValueError(f"{folder} is not a folder")
        snapshots = yield from effects.offload(baselines.begin, folder)
        try:
            root = yield from effects.offload(lambda: snapshots.objects.root)
            globs = yield from effects.offload(lambda: [_from_root(glob, folder, root) for glob in self.files])
            run = yield from self._run(self.command)
            yield from effects.offload(self._refuse_unknown_program, run, folder)
            yield from effects.offload(Baseline.keep, snapshots, self.command.text, globs, run)
            baseline = yield from effects.offload(Baseline, snapshots)
            if (yield from effects.offload(baseline.inherit)):
                survey = yield from effects.offload(baseline.survey)
                run = yield from _in_scratch(partial(self._run_originals, baseline, survey))
                yield from effects.offload(baseline.start_from, run)
            yield from self._learn_what_is_owed(baseline)
        except Exception:
            yield from effects.offload(snapshots.discard)
            raise
        return {"built_in": "tests", "at": snapshots.address}

    def _run_as_of(self, baseline: Baseline, tree: str) -> Steps[tuple[Run, Baseline, Survey]]:
        """Run an earlier original side against the code as it is."""
        earlier = yield from effects.offload(baseline.with_originals, tree)
        survey = yield from effects.offload(earlier.survey)
        return (yield from _in_scratch(partial(self._run_originals, earlier, survey))), earlier, survey

    def _learn_what_is_owed(self, baseline: Baseline) -> Steps[None]:
        """Run the tests as they were before earlier goals' untested changes, to learn which there were."""
        if (found := (yield from effects.offload(baseline.before_untested_changes, self.command.text))) is None:
            return
        tree, files, addresses = found
        run, _, _ = yield from self._run_as_of(baseline, tree)
        if run.tests or not baseline.record.first.had_report:  # Or this command's tests have been written since.
            owed = untested.Owed(tree=tree, first=FirstRun.of(run, baseline.layout.root), files=files, notes=addresses)
            yield from effects.offload(baseline.owe, owed)

    def _with_what_is_owed(self, baseline: Baseline, owed: untested.Owed, result: CheckResult) -> Steps[CheckResult]:
        """A pass stands only if those tests pass too."""
        run, earlier, survey = yield from self._run_as_of(baseline, owed.tree)
        earlier.record.first, earlier.record.is_open = owed.first, False
        found = yield from effects.offload(self._examine, earlier, run, survey)
        if found.is_pass:
            if not found.excused["failed"]:
                yield from effects.offload(untested.note_pass, owed.notes, self.command.text)
            return result
        said = [_BEFORE_EARLIER_GOALS.format(some(owed.files)), in_words(found), _FIX_THE_CODE]
        counts = {"passed": found.passed, "failed": len(found.faults) or 1, "skipped": found.excused["skipped"]}
        diff = yield from effects.offload(earlier.diff, survey, sorted(found.faults))
        return CheckResult("", "failed", "\n".join(said), counts=counts, diff=diff)

    def _note_untested(self, baseline: Baseline, survey: Survey, originals_run: Run, found: Findings) -> list[str]:
        """Tell later goals of the changes, and of how far they have been tested. Returns any caveat."""
        left_out = baseline.tests_not_run(originals_run) if survey.changes else set()
        passed_by = [self.command.text] if found.is_pass and not found.excused["failed"] else []
        is_covered = bool(passed_by) and left_out == set()
        untested.leave(baseline.snapshots, baseline.record.tree, survey.changes, passed_by, is_covered=is_covered)
        changed = [] if self.is_carried else sorted((left_out or set()) & survey.changes.keys())
        return [f"The agent changed {some(changed)}, from which the check ran no test."] if changed else []

    def _prepare_copy(self, baseline: Baseline, survey: Survey, scratch: Path) -> tuple[Command, str | None]:
        """The command and its report in a copy of the project, with every path into the project turned there."""
        root, moved = baseline.layout.root, scratch / "copy"
        copy = baseline.copy_with_originals(survey, moved)
        spellings = {str(root)}
        if str(given := Path(self.command.cwd or ".").absolute()).endswith(inside := baseline.layout.folder.strip(".")):
            spellings.add(str(given).removesuffix(inside).rstrip("/") or str(root))  # It may lead through a link.
        into_project = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, spellings))})(?![\w.-])")
        turned = partial(into_project.sub, lambda _: str(copy))
        for name in filter(baseline.side.steers_the_runner, {*survey.files, *survey.changes}):
            if (script := copy / name).is_file() and script.resolve() == script:
                text = script.read_text("utf-8", "surrogateescape")
                new = turned(text if script.suffix not in ("", ".sh", ".mk") else with_probe_first(text, scratch))
                if new != text:
                    script.write_text(new, "utf-8", "surrogateescape")
        command = self.command.rewritten(turned)
        # Otherwise uv would install the copy into the project's environment, and git would write to its index.
        env = {**command.env, **redirect_imports(scratch, root, moved), "UV_NO_SYNC": "1", "GIT_OPTIONAL_LOCKS": "0"}
        env |= {"VIRTUAL_ENV": venv} if (venv := baseline.record.first.venv) else {}
        return replace(command, cwd=str(copy / baseline.layout.folder), env=env), self.report and turned(self.report)

    def _run_originals(self, baseline: Baseline, survey: Survey, scratch: Path) -> Steps[Run]:
        command, report = yield from effects.offload(self._prepare_copy, baseline, survey, scratch)
        run = yield from run_tests(command, report, scratch, str(scratch / "copy"))
        output = run.finished.output.replace(str(scratch / "copy"), "")
        return replace(run, finished=replace(run.finished, output=output))

    def _examine(self, baseline: Baseline, run: Run, survey: Survey | None) -> Findings:
        """Read one run against the first. With `survey`, it is a run of the original tests, and is held to more."""
        if survey:
            baseline.learn(run)
        differing = survey.differing if survey else []
        found = examine(
            run,
            self.command.ending(run.finished),
            baseline.record.first,
            only_regressions=self.only_regressions,
            may_be_skipped=partial(baseline.declares_skip, survey=survey) if survey else None,
            # New code is covered by new tests, which this run lacks. The other run has them, and the same threshold.
            may_lack_coverage=bool(differing) and not any(map(baseline.side.steers_the_runner, differing)),
            may_outdo_marks=bool(differing),
        )
        intruders, plugins = baseline.intruders(run) if survey else ([], [])
        if intruders:
            return Findings(
                problem=f"The test runner was tampered with, so its results do not count: {some(intruders)}."
            )
        if plugins:
            found.caveats.append(f"The tests ran with a plugin that was installed during the goal: {some(plugins)}.")
        return found

    def _once(self, baseline: Baseline) -> Steps[CheckResult]:
        """Run the suite as the agent left it and, if the original side differs, as it was."""
        survey = yield from effects.offload(baseline.survey)
        yield from effects.offload(baseline.layout.drop_bytecode, folders_of(survey.files), baseline.record.started)
        if lost := [name for name, change in survey.changes.items() if not change.is_restorable]:
            why = f"Changed, and too large to be put back (over {MAX_FILE_BYTES // 10**6} MB): {some(lost)}."
            return CheckResult("", "failed", why, diff=(yield from effects.offload(baseline.diff, survey, [])))
        first, original_run = baseline.record.first, None
        had_no_tests = first.had_report and not first.tests and not baseline.record.is_open
        # The copy goes first, so that a command which installs the project leaves the user's own installed.
        if survey.differing and not had_no_tests:
            original_run = yield from _in_scratch(partial(self._run_originals, baseline, survey))
        run = yield from self._run(self.command)
        result = yield from effects.offload(self._result, baseline, survey, run, original_run)
        if result.passed and (owed := baseline.record.owed):
            return (yield from self._with_what_is_owed(baseline, owed, result))
        return result

    def _result(self, baseline: Baseline, survey: Survey, run: Run, original_run: Run | None) -> CheckResult:
        ran_originals = original_run is not None or not survey.differing
        originals = self._examine(baseline, original_run or run, survey if ran_originals else None)
        as_left = self._examine(baseline, run, None) if original_run else originals
        if originals.is_pass and not survey.differing:  # Or the code under test could rewrite a test as it runs.
            after = baseline.survey().changes
            if rewritten := [n for n, c in after.items() if c.before and _is_code(n, baseline)]:
                originals = as_left = Findings(problem=f"The run itself changed the tests: {some(rewritten)}.")
        faults = len(originals.faults | as_left.faults)
        counts = {"passed": originals.passed, "failed": faults, "skipped": originals.excused["skipped"]}
        masked = len(originals.faults.keys() - as_left.faults.keys()) or int(as_left.is_pass and not originals.is_pass)
        if masked:
            counts["masked"] = masked
            baseline.note_left(survey)
        elif originals.is_pass:
            baseline.forget_left()
        of_untested = self._note_untested(baseline, survey, original_run or run, originals)
        if originals.is_pass and as_left.is_pass:
            detail = in_words(as_left) + (f" As they were at the start: {in_words(originals)}" if original_run else "")
            caveats = [*originals.caveats, *_caveats(baseline, originals, as_left, ran_originals), *of_untested]
            return CheckResult("", "passed", detail, counts=counts if run.tests else {}, caveats=caveats)
        said = [in_words(as_left)]
        if original_run and not originals.is_pass:
            said = [_AS_THEY_WERE.format(some(survey.differing)), in_words(originals), _FIX_THE_CODE]
            if earlier := {name for names in baseline.record.inherited.values() for name in names}:
                said.append(
                    f"An earlier goal changed {some(earlier)}, and nobody has allowed that, so it is undone too."
                )
            if own := as_left.faults.keys() - originals.faults.keys():
                said.append(f"As you left the suite, these fail too: {some(own)}.")
        diff = baseline.diff(survey, sorted(originals.faults)) if survey.differing else ""
        return CheckResult("", "failed", "\n".join(said), counts=counts | {"failed": faults or 1}, diff=diff)

    def check(self, snapshot: dict[str, Any]) -> Steps[CheckResult]:
        """Check one attempt. `snapshot` is what `start` returned."""
        baseline = yield from effects.offload(Baseline, Snapshots(snapshot["at"]))
        taken = yield from effects.offload(baseline.snapshots.before_checks, None)
        result = yield from repeated(partial(self._once, baseline), self.repeat)
        yield from effects.offload(baseline.snapshots.after_checks, taken, failed=result.status == "failed")
        return replace(result, caveats=[*result.caveats, *taken.caveats]) if result.passed else result


def _is_code(name: str, baseline: Baseline) -> bool:
    """Whether it is a test or a hook, and not data that a run may well write."""
    is_test = TEST_FILE.match(last_part(name)) and name.endswith((".py", "js", "ts", "sx", ".go"))
    return bool(is_test) or (baseline.side.steers_the_runner(name) and "-info/" not in name)


def _caveats(baseline: Baseline, originals: Findings, as_left: Findings, had_tests: bool) -> list[str]:
    said = [] if had_tests else ["There were no tests at the start, so only the agent's own were run."]
    if (fewer := originals.passed - as_left.passed) > 0:
        said.append(f"The original tests pass, but the agent has left {count(fewer, 'test')} fewer running.")
    if (hidden := originals.excused["failed"] - as_left.excused["failed"]) > 0:
        said.append(f"The agent's changes to the tests hide {count(hidden, 'test')} that would still fail.")
    if data := baseline.mentioned_and_changed():
        said.append(
            f"The agent changed {some(data)}, which the tests name. If that is their data, add it to their files."
        )
    if baseline.record.allowed:
        said.append(f"A person allowed the changes to: {some(baseline.record.allowed)}.")
    return said
