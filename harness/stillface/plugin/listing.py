"""A plugin for `stillface freeze`: it writes down the claims that pytest collects, selected or not."""

import json
from pathlib import Path

import pytest

from stillface.plugin.items import collected, kind_of

ITEMS = pytest.StashKey[list[pytest.Item]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--list-claims", metavar="FILE", type=Path, help="where to write the claims, as JSON")


def pytest_itemcollected(item: pytest.Item) -> None:
    item.config.stash.setdefault(ITEMS, []).append(item)


def pytest_collection_finish(session: pytest.Session) -> None:
    items = filter(kind_of, session.config.stash.get(ITEMS, []))
    claims = [collected(item).model_dump(mode="json") for item in items]
    session.config.getoption("list_claims").write_text(json.dumps(claims), encoding="utf-8")
