"""One run of a test command, with its report."""

from __future__ import annotations

import glob
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from judgment_graph._util import effects
from judgment_graph._util.effects import Steps
from judgment_graph._util.process import Finished
from judgment_graph.judging.commands import Command
from judgment_graph.judging.suite.reports import Test, read_reports

_PROBE = Path(__file__).with_name("probe")


@dataclass
class Run:
    finished: Finished
    tests: dict[str, Test] | None = None
    """`None` if it left no report."""
    problem: str = ""
    """Why what it left is no report to go by."""
    replaced: dict[str, str] = field(default_factory=dict)
    """From pytest: the parts of the runner that other code replaced, each with that code's file if it is known."""
    plugins: set[str] = field(default_factory=set)
    overruled: list[str] = field(default_factory=list)
    """From pytest: the tests that raised, and were reported as passed."""
    venv: str | None = None


def with_probe_first(script: str, scratch: Path) -> str:
    """A shell's text that sets `PYTHONPATH` and keeps our plugin on it."""
    return re.sub(r"(?<![\w$])PYTHONPATH=", lambda found: f"{found[0]}{scratch / 'path'}{os.pathsep}", script)


def make_scratch() -> Path:
    """A new folder for one run's reports, and for the plugin. The caller removes it."""
    scratch = Path(tempfile.mkdtemp(prefix="judgment-")).resolve()
    # As an entry point and not by `-p`, so that a pytest which cannot see the plugin still runs.
    (about := scratch / "path/judgment_probe-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: judgment-probe\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[pytest11]\njudgment_probe = judgment_probe\n")
    shutil.copy(_PROBE / "judgment_probe.py", scratch / "path")
    return scratch


def redirect_imports(scratch: Path, root: Path, moved: Path) -> dict[str, str]:
    """The variables with which Python imports from the project's copy under `moved`, and not from `root`."""
    shutil.copy(_PROBE / "sitecustomize.py", scratch / "path")
    return {"JUDGMENT_ROOT": str(root), "JUDGMENT_COPY": str(moved)}


def _variables(given: Mapping[str, str], scratch: Path) -> dict[str, str]:
    now = os.environ | dict(given)
    report = shlex.quote(f"--junitxml={scratch / 'pytest.xml'}")
    return {
        **given,
        "PYTEST_ADDOPTS": f"{report} --continue-on-collection-errors --maxfail=0 {now.get('PYTEST_ADDOPTS', '')}",
        "PYTHONPATH": os.pathsep.join(filter(None, (str(scratch / "path"), now.get("PYTHONPATH")))),
        "PYTEST_CURRENT_TEST": "",  # The plugin takes it for the sign of a pytest that a test has started.
        "JUDGMENT_REPORTS": str(scratch),
    }


def _stamps(folder: Path, report: str | None) -> dict[Path, tuple[int, int]]:
    """When each file that `report` names was written. It is a file, a folder or a glob."""
    if report is None:
        return {}
    if (path := folder / report).exists():
        found = list(path.rglob("*.xml")) if path.is_dir() else [path]
    else:
        found = [folder / name for name in glob.glob(report, root_dir=folder, recursive=True)]
    return {path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns) for path in sorted(found) if path.is_file()}


def _read(finished: Finished, scratch: Path, written: list[Path], moved: str) -> Run:
    run, reports = Run(finished), []
    for file in sorted(scratch.glob("pytest-*.json"), key=lambda file: file.stat().st_mtime_ns):
        notes = json.loads(file.read_bytes() or b"null")
        if notes is None or not file.with_suffix(".xml").exists():
            run.problem = "pytest ended before it had written its report"
            return run
        reports.append(file.with_suffix(".xml"))
        run.replaced |= {part: path.removeprefix(moved) for part, path in notes["replaced"].items()}
        run.plugins |= {path.removeprefix(moved) for path in notes["plugins"]}
        run.overruled += notes["overruled"]
        run.venv = notes["venv"]
    reports = reports or list(scratch.glob("pytest.xml"))
    # A command may run pytest beside another runner, or have pytest write `report` itself.
    reports += [path for path in written if all(path.read_bytes() != ours.read_bytes() for ours in reports)]
    try:
        run.tests = read_reports(reports, moved) if reports else None
    except ValueError as error:
        run.problem = str(error)
    return run


def run_tests(command: Command, report: str | None, scratch: Path, moved: str = "") -> Steps[Run]:
    """Run the command, and read the reports that this very run wrote."""
    folder = Path(command.cwd or ".")
    before = yield from effects.offload(_stamps, folder, report)
    prepared = command.rewritten(lambda text: with_probe_first(text, scratch), only_words=True)
    finished = yield from prepared.run(_variables(command.env, scratch))
    after = yield from effects.offload(_stamps, folder, report)
    written = [path for path in after if after[path] != before.get(path)]
    return (yield from effects.offload(_read, finished, scratch, written, moved))
