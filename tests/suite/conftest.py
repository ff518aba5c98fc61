import pytest


@pytest.fixture
def folder(tmp_path, lean_python):
    return tmp_path / "my project"
