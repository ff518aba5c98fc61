import compileall
import gc
import os
import socket
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from judgment_graph import Workspace
from tests import postgres
from tests.projects import environment
from tests.provider import serving
from tests.ways import WAYS, Driver

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    for name in list(os.environ):
        if name.startswith(("LANGSMITH_", "LANGCHAIN_", "OPENAI_", "ANTHROPIC_")) or name == "JUDGMENT_WORKSPACE":
            monkeypatch.delenv(name)


def pytest_configure():
    """Tests start hundreds of processes. Under `PYTHONDONTWRITEBYTECODE`, each would compile the package anew."""
    compileall.compile_dir(Path(__file__).parents[1] / "judgment_graph", quiet=1)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # Every core has a worker, and more threads only contend.
        os.environ.setdefault(name, "1")


def pytest_collection_modifyitems(items):
    """`nodes` and `pydantic` are one graph with two kinds of state, so each takes one of the modes."""

    def is_repeat(item):
        params = getattr(getattr(item, "callspec", None), "params", {})
        return "make" in params and (params["make"], params.get("mode")) in (("nodes", "async"), ("pydantic", "sync"))

    items[:] = [item for item in items if not is_repeat(item)]


def pytest_collection_finish():
    """Every library is loaded by now. Without this, the collector would walk them all again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_generate_tests(metafunc):
    marked = metafunc.definition.get_closest_marker
    if "location" in metafunc.fixturenames and marked("both_back_ends") and not marked("folder_only"):
        metafunc.parametrize("location", ["folder", "postgres"], indirect=True)


@pytest.fixture
def database():
    """The URL of an empty schema."""
    if not (url := os.environ.get(postgres.VARIABLE)):
        pytest.skip(f"needs PostgreSQL: set {postgres.VARIABLE}, or run `python -m tests.postgres pytest`")
    with postgres.scratch_schema(url) as schema:
        yield schema
        Workspace(schema).close()


@pytest.fixture
def location(request, tmp_path, monkeypatch):
    """Where a workspace can be made. Tests that are marked `both_back_ends` get a database too."""
    if getattr(request, "param", "folder") == "folder":
        return tmp_path / ".judgment"
    monkeypatch.chdir(tmp_path)  # With a database, editable files are named from the current folder.
    return request.getfixturevalue("database")


@pytest.fixture
def workspace(location):
    return Workspace.init(location)


@pytest.fixture
def ledger(workspace):
    return workspace.ledger


@pytest.fixture(params=["sync", "async"])
def mode(request):
    return request.param


@pytest.fixture(params=WAYS)
def make(request, mode):
    """Builds the same loop in each of the ways in, and drives it in each mode."""
    return lambda script=("Done.",), **options: Driver(request.param, mode, script, **options)


@pytest.fixture
def server(monkeypatch):
    """A scripted provider on loopback. `openai:...` models are pointed at it."""
    with serving() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        yield running


@pytest.fixture
def closed_port():
    """Bound by us and not listening, so that connections are refused."""
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{ours.getsockname()[1]}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, for `judgment run`, with a state folder of its own."""
    (folder := tmp_path / "project/tests").mkdir(parents=True)
    (folder / "test_a.py").write_text("def test_a():\n    assert True\n")
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return folder.parent


@pytest.fixture(scope="session")
def lean_environment(tmp_path_factory):
    environment(folder := tmp_path_factory.mktemp("lean"))
    return folder


@pytest.fixture
def lean_python(lean_environment, monkeypatch):
    """`python` is one that has only pytest."""
    monkeypatch.setenv("PATH", f"{lean_environment / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("PYTHONPATH", raising=False)
