import pytest
from loopback import KEY, Loopback

from stillface.judges.claude import batches
from stillface.judges.served.spending import RUN_VARIABLE
from stillface.judges.stages import judge_table
from stillface.store import Stage, Work


@pytest.fixture
def server(no_real_key, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    # The server speaks plain HTTP, and loading certificates for each client would take most of the time.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.delenv(RUN_VARIABLE, raising=False)
    monkeypatch.setattr(batches, "FIRST_WAIT", 0.001)
    with Loopback() as server:
        yield server


@pytest.fixture
def work(store, tmp_path):
    return Work(store, Stage("a stage", judge_table, {}), tmp_path / "partial")
