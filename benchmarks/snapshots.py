"""An attempt's snapshot of a large repository, against `git status` on the same changes."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from judgment_graph.nodes.repo import AttemptFiles, checked_repo
from judgment_graph.repo.diffs import DIFF_CHARS
from tests.projects import repository, write

TARGET = 3


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


def measure(files=50_000, changed=5, rounds=15):
    """Median seconds. In each round a few files are edited and one is added, and then the two take turns."""
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, XDG_STATE_HOME=f"{name}/state"):
        names = [f"src/{n // 1000}/{n // 25}/{n}.py" for n in range(files)]
        folder = repository(Path(name, "project"), {file: f"# {file}\n" + "x = 1\n" * 100 for file in names})
        status = {"args": ["git", "status", "--porcelain"], "cwd": folder, "capture_output": True, "check": True}
        time.sleep(1.1)  # Git reads again each file that is as new as its index.
        subprocess.run(**status)
        first, snapshots = timed(checked_repo(folder).begin, "0" * 12, None, [])
        times = {"git status": [], "snapshot": [], "with its diff, and a look after the checks": []}
        for attempt in range(1, rounds + 1):
            for key in times:
                edited = [*names[attempt :: files // changed], f"src/new{attempt}.py"]
                write(folder, dict.fromkeys(edited, f"{key} {attempt}\n"))
                if key == "git status":
                    seconds, _ = timed(subprocess.run, **status)
                elif key == "snapshot":
                    seconds, _ = timed(snapshots.before_checks, attempt)
                else:
                    seconds, taken = timed(AttemptFiles.take, snapshots.address, attempt, DIFF_CHARS)
                    assert f"+{key} {attempt}" in "".join(taken.work.texts.values()) or taken.work.caveats
                    seconds += timed(taken.checked, failed=True)[0]
                times[key].append(seconds)
        second, _ = timed(checked_repo(folder).begin, "1" * 12, None, [])
    return {key: statistics.median(values) for key, values in times.items()} | {
        "the project's first snapshot": first,
        "a later goal's first": second,
    }


if __name__ == "__main__":
    found = measure()
    for key, seconds in found.items():
        print(f"{key}: {seconds * 1000:,.0f} ms, {seconds / found['git status']:.2f} times git status")
    print(f"Target for the snapshot: at most {TARGET}")
