"""What a test's name, markers and docstring say about its claim."""

import inspect
from pathlib import Path
from typing import Any

import pytest

from stillface.planning.designs import EXPERIMENTS
from stillface.seal.source import KINDS

# The ids of the claims that a test presumes.
PRESUMED = pytest.StashKey[list[str]]()


def kind_of(item: pytest.Item) -> str | None:
    """None for an ordinary test. One that takes `claim` is a claim, even with no marker."""
    unmarked = "claim" if "claim" in getattr(item, "fixturenames", ()) else None
    return next((kind for marker, kind in KINDS.items() if item.get_closest_marker(marker)), unmarked)


def id_of(item: pytest.Item) -> str:
    return item.name.removeprefix("test_")


def experiments_of(item: pytest.Item) -> list[str]:
    return [name for name in EXPERIMENTS if item.get_closest_marker(name)]


def labels_of(item: pytest.Item) -> dict[str, Any]:
    return {
        "experiment": next(iter(experiments_of(item)), None),
        "kind": kind_of(item),
        "primary": item.get_closest_marker("primary") is not None,
        "presumes": item.stash.get(PRESUMED, []),
        "hypothesis": " ".join((inspect.getdoc(getattr(item, "function", None)) or "").split()),
        "source": f"{Path(item.location[0]).as_posix()}:{(item.location[1] or 0) + 1}",
    }
