"""A plugin for `stillface freeze`: it writes down the claims that pytest collects, selected or not."""

import json
from pathlib import Path

import pytest

from stillface.plugin.items import id_of, kind_of, labels_of

ITEMS = pytest.StashKey[list[pytest.Item]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--list-claims", metavar="FILE", type=Path, help="where to write the claims, as JSON")


def pytest_itemcollected(item: pytest.Item) -> None:
    item.config.stash.setdefault(ITEMS, []).append(item)


def pytest_collection_finish(session: pytest.Session) -> None:
    claims = [
        {"id": id_of(item), "test": item.nodeid.partition("[")[0], **labels_of(item)}
        for item in session.config.stash.get(ITEMS, [])
        if kind_of(item)
    ]
    session.config.getoption("list_claims").write_text(json.dumps(claims), encoding="utf-8")
