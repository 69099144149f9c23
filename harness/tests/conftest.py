import os
from pathlib import Path

import pytest

from stillface.store import Store


@pytest.fixture(autouse=True)
def no_real_key(monkeypatch):
    """No test may reach a paid API."""
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_", "STILLFACE_KEY_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def not_a_worker(monkeypatch):
    """A session that a test starts must not take itself for the xdist worker that runs the test."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


@pytest.fixture(scope="session")
def reference_data():
    """The authors' released files, which are not part of this project."""
    if not (folder := os.environ.get("STILLFACE_REFERENCE_DATA")):
        pytest.skip("STILLFACE_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")
