"""Freezes the code that is imported as a release: `python -m tests.compat.record v0_2_0`. It overwrites nothing."""

import json
import re
import subprocess
import sys

from tests.compat.probes import PROBES, observe
from tests.compat.prompts import replaceable
from tests.compat.releases import HERE
from tests.compat.sandbox import CHECKOUT, sandbox


def _as_text(value, indent=""):
    """JSON in which whatever fits on a line has one, so that it can be read and searched."""
    line = json.dumps(value)
    if len(line) <= 160 or not isinstance(value, dict | list):
        return line
    keys = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    items = value.values() if isinstance(value, dict) else value
    lines = [f"{indent} {key}{_as_text(item, indent + ' ')}" for key, item in zip(keys, items, strict=True)]
    return f"{line[0]}\n" + ",\n".join(lines) + f"\n{indent}{line[-1]}"


def _manual():
    """The suffix `.txt` keeps formatters, linters and pytest away from the copies."""
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]:
        if snippets := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
            yield f"pages/{page.stem}.py.txt", "\n".join(snippets)
    for name in subprocess.check_output(["git", "ls-files", "examples"], cwd=CHECKOUT, text=True).splitlines():
        if "/." not in name:
            yield f"{name}.txt", (CHECKOUT / name).read_text("utf-8")


def _files():
    for name in PROBES:
        yield f"surface/{name}.json", _as_text(observe(name)) + "\n"
    with sandbox():
        prompts = replaceable()
    yield "prompts.json", _as_text(prompts) + "\n"
    yield from _manual()


def record(folder):
    for name, text in _files():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
            print(f"Wrote {name}")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not re.fullmatch(r"v\d\w*", sys.argv[1]):
        sys.exit(__doc__)
    record(HERE / sys.argv[1])
