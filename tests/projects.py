"""Small projects on disk, and a scripted agent that edits one."""

import shutil
import subprocess
import venv
from importlib.util import find_spec
from pathlib import Path

from langchain_core.messages import AIMessage

from judgment_graph import Check, Policy, goal_loop

BUG = "def add(a, b):\n    return a - b\n\n\ndef neg(a):\n    return -a\n"
FIX = BUG.replace("a - b", "a + b")
TESTS = (
    "from calc import add, neg\n\n\ndef test_add():\n    assert add(2, 3) == 5\n\n\n"
    "def test_neg():\n    assert neg(1) == -1\n"
)
CALC = {"calc.py": BUG, "tests/test_calc.py": TESTS}
PYTEST = "python -m pytest -q"


def environment(folder):
    """Make a virtual environment with pytest alone, which starts much faster than ours. Return its packages' folder."""
    venv.create(folder, symlinks=True)
    [site] = Path(folder).glob("lib/*/site-packages")
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"):
        origin = Path(find_spec(name).origin)
        real = origin.parent if origin.name == "__init__.py" else origin
        (site / real.name).symlink_to(real)
    return site


def write(folder, files):
    """Each name gets its text or bytes. `None` removes it, and a `Path` makes it a link."""
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        if content is None or isinstance(content, Path):
            path.unlink(missing_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            if path.suffix == ".sh":
                path.chmod(0o755)
    return Path(folder)


def git(folder, *words):
    who = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always", "-c", "gc.auto=0"]
    return subprocess.check_output(["git", *who, *words], cwd=folder, text=True, stderr=subprocess.STDOUT)


def repository(folder, files):
    write(folder, files)
    git(folder, "init", "-q"), git(folder, "add", "."), git(folder, "commit", "-qm", "Start", "--allow-empty")
    return Path(folder)


def contents(folder):
    """Every file under the folder, with its bytes."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class Editor:
    """Makes one edit in each attempt, and then none. An edit is files for `write`, or a function."""

    def __init__(self, folder, *edits):
        self.folder, self.edits, self.told = folder, list(edits), []

    def edit(self):
        edit = self.edits.pop(0) if self.edits else {}
        edit() if callable(edit) else write(self.folder, edit)

    def __call__(self, state):
        self.told.append("\n".join(message.text for message in state["messages"]))
        self.edit()
        return {"messages": [AIMessage("Done.")]}


def after(folder, edit, command=PYTEST, **options):
    """The result of `Check.tests` after one edit, and the goal's status."""
    check = Check.tests(command, options.pop("cwd", folder), **options)
    loop = goal_loop(Editor(folder, edit), [check], policy=Policy(max_attempts=1, ask_human=False))
    judgment = loop.invoke({"goal": "Make the tests pass."})["judgment"]
    [result] = judgment["verdict"]["checks"]
    assert (judgment["status"] == "satisfied") == (result["status"] == "passed")
    return result | {"caveats": judgment["caveats"]}
