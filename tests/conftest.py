import os

import pytest
from hypothesis import settings

from judgment_graph import Workspace
from tests.provider import serving
from tests.ways import WAYS, Driver

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("LANGSMITH_", "LANGCHAIN_", "OPENAI_", "ANTHROPIC_")) or name == "JUDGMENT_WORKSPACE":
            monkeypatch.delenv(name)


@pytest.fixture
def workspace(tmp_path):
    return Workspace.init(tmp_path / ".judgment")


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
