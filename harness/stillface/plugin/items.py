"""What a test's name, markers and docstring say about its claim."""

import inspect
from pathlib import Path

import pytest

from stillface.experiment import Experiment
from stillface.seal.collecting import Collected
from stillface.statistics.records import Kind, Labels

# The first of these markers that a test carries gives its kind.
KINDS: dict[str, Kind] = {
    "exploratory": "exploratory",
    "gate": "gate",
    "control": "control",
    "prereg": "claim",
}
# On the config: those that the suite's conftest.py lists.
EXPERIMENTS = pytest.StashKey[list[Experiment]]()
# On a test: the ids of the claims that it presumes.
PRESUMED = pytest.StashKey[list[str]]()


def kind_of(item: pytest.Item) -> Kind | None:
    """None for an ordinary test. One that takes `claim` is a claim, even with no marker."""
    unmarked: Kind | None = "claim" if "claim" in fixtures_of(item) else None
    return next((kind for marker, kind in KINDS.items() if item.get_closest_marker(marker)), unmarked)


def id_of(item: pytest.Item) -> str:
    """The id of a test's claim: its name without `test_`."""
    return item.name.removeprefix("test_")


def fixtures_of(item: pytest.Item) -> list[str]:
    """Those that it takes, and those that they take in turn."""
    return getattr(item, "fixturenames", [])


def experiments_of(item: pytest.Item) -> list[str]:
    return [one.name for one in item.config.stash[EXPERIMENTS] if item.get_closest_marker(one.name)]


def labels_of(item: pytest.Item) -> Labels:
    return Labels(
        id=id_of(item),
        experiment=next(iter(experiments_of(item)), None),
        kind=kind_of(item) or "claim",
        primary=item.get_closest_marker("primary") is not None,
        presumes=tuple(item.stash.get(PRESUMED, [])),
        hypothesis=" ".join((inspect.getdoc(getattr(item, "function", None)) or "").split()),
        source=f"{Path(item.location[0]).as_posix()}:{(item.location[1] or 0) + 1}",
    )


def collected(item: pytest.Item) -> Collected:
    def written(marker: pytest.Mark) -> str:
        # The ids say what the parameters are, and another object may print as its address.
        texts = [value for value in marker.args if isinstance(value, str) and marker.name != "parametrize"]
        return f"{marker.name}: {', '.join(texts)}" if texts else marker.name

    # One that a hook adds for all tests of some sort is not written at this one.
    markers = (marker for marker in item.iter_markers() if not marker.kwargs.get("if_present"))
    test = item.nodeid.partition("[")[0]
    return Collected(**dict(labels_of(item)), test=test, markers=tuple(dict.fromkeys(map(written, markers))))
