"""What a type checker tells a user. The two programs beside this file are checked, and never run."""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_mypy_finds_each_mistake_and_accepts_the_correct_program():
    command = [sys.executable, "-m", "mypy", "--strict", "tests/type_hints/correct.py", "tests/type_hints/mistaken.py"]
    said = subprocess.run(command, cwd=HERE.parents[1], capture_output=True, text=True, check=False).stdout
    found = set(re.findall(r"(?m)^\S*?(\w+)\.py:(\d+): error: .*\[([\w-]+)\]$", said))
    lines = enumerate((HERE / "mistaken.py").read_text().splitlines(), 1)
    wanted = {("mistaken", str(n), line.rpartition("  # ")[2]) for n, line in lines if "  # " in line}
    assert (found, len(wanted)) == (wanted, 8), said
