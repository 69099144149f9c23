from functools import cache

import pytest
from models import builds

from stillface.store import Store


@pytest.fixture(scope="session")
def shelf(tmp_path_factory):
    """One store for the models' own files, so that each is written once."""
    return Store(tmp_path_factory.mktemp("shelf"))


@pytest.fixture(scope="session")
def saved(shelf):
    return cache(lambda name: builds.save(name, shelf.folder / name, shelf))


@pytest.fixture(scope="session")
def tiny(shelf, saved):
    def find(name, **settings):
        return builds.find(saved(name) if name in builds.SAVED else f"random:{name}", shelf, **settings)

    return find


@pytest.fixture(autouse=True)
def no_fallback(request, monkeypatch):
    """Or a broken fast path would pass its test, by being replaced with the plain one."""
    if request.path.name != "test_any_decoder.py":
        monkeypatch.setattr("stillface.models.self_check.settle", lambda *_: None)
