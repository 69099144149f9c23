import pytest
from loopback import KEY, Loopback

from stillface.judges.claude import batches
from stillface.judges.claude.spending import RUN_VARIABLE
from stillface.judges.interface import Exchange
from stillface.judges.stages import judge_table
from stillface.lab import Lab
from stillface.store import Stage, Work
from stillface.study.loading import load_study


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


@pytest.fixture
def new_lab(server, store):
    """Each lab is a run of its own, on the one store."""

    def build(**judge):
        both = [
            f"{role}.{field}"
            for role in ("judge", "rewriter")
            for field in ("kind=claude", f"base_url={server.url}")
        ]
        fields = [f"judge.{name}={str(value).lower()}" for name, value in judge.items()]
        return Lab(load_study("tiny", overrides=both + fields), store)

    return build


@pytest.fixture
def score(new_lab, work):
    """A run that scores these replies. Unless told otherwise, the server answers with the reply itself."""

    def run(replies, *, scoring=1, **judge):
        exchanges = [Exchange("A prompt.", reply) for reply in replies]
        lab = new_lab(**judge)
        answers = lab.judge.score(work, exchanges, lab.scales["emotionality"], scoring=scoring)
        return [answer.failure or answer.value for answer in answers]

    return run
