"""With a hub that refuses or never answers, what is cached is used."""

import json
import socket

import pytest
from huggingface_hub import constants, hf_hub_download

from stillface import hub

COMMIT = "a" * 40


@pytest.fixture(params=["closed", "silent"])
def endpoint(request, monkeypatch):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if request.param == "silent":
            port.listen()
        address = f"http://127.0.0.1:{port.getsockname()[1]}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "PATIENCE_SECONDS", 0.1)
        hub._answers.cache_clear()
        yield address
    hub._answers.cache_clear()


def test_a_cached_file_is_read_without_asking_a_dead_hub(endpoint, tmp_path):
    repository = tmp_path / "models--someone--model"
    for name, text in {"refs/main": COMMIT, f"snapshots/{COMMIT}/config.json": "[1]"}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    offline = []

    def download():
        offline.append(constants.HF_HUB_OFFLINE)
        return hf_hub_download("someone/model", "config.json", cache_dir=tmp_path, endpoint=endpoint)

    with open(hub.fetch(download)) as file:  # noqa: PTH123
        assert json.load(file) == [1]
    assert (offline, constants.HF_HUB_OFFLINE) == ([True], False)


def test_what_is_not_cached_is_still_asked_for(endpoint):
    def download():
        if constants.HF_HUB_OFFLINE:
            raise FileNotFoundError
        return "from a slow hub"

    assert hub.fetch(download) == "from a slow hub"
