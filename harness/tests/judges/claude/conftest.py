import pytest

from stillface.judges.interface import Exchange
from stillface.lab import Lab
from stillface.study.loading import load_study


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
