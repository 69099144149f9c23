"""`@pytest.mark.presumes`: the claims that others rest on are run first, whatever is selected."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from stillface.errors import InputError
from stillface.plugin.items import PRESUMED, id_of, kind_of


class Presumptions:
    def __init__(self, collected: Sequence[pytest.Item], *, suite: Path) -> None:
        """`collected` is what pytest found before `-k` or `-m` left any out."""
        self.tests = {id_of(item): item for item in collected if kind_of(item)}
        self._suite, self._has_searched = suite, False

    def with_presumed(self, selected: Sequence[pytest.Item]) -> list[pytest.Item]:
        """The selected tests in their order, each after those that it presumes."""
        ordered: dict[pytest.Item, None] = {}

        def place(item: pytest.Item, waiting: tuple[str, ...]) -> None:
            if id_of(item) in waiting:
                raise InputError(f"claims presume each other: {' -> '.join((*waiting, id_of(item)))}")
            if item not in ordered:
                item.stash[PRESUMED] = list(dict.fromkeys(self._presumed_by(item)))
                for name in item.stash[PRESUMED]:
                    place(self.tests[name], (*waiting, id_of(item)))
                ordered[item] = None

        for item in selected:
            place(item, ())
        return list(ordered)

    def _presumed_by(self, item: pytest.Item) -> Iterator[str]:
        for marker in item.iter_markers("presumes") if kind_of(item) else ():
            for name in marker.args:
                if not isinstance(name, str):
                    raise InputError(f"{id_of(item)} presumes {name!r}; give each claim's id as a string")
                if name not in self.tests and not self._has_searched:
                    self._search(item)
                if name in self.tests:
                    yield name
                elif not marker.kwargs.get("if_present"):
                    close = difflib.get_close_matches(name, self.tests, n=1)
                    hint = f"; did you mean {close[0]}?" if close else ""
                    raise InputError(f"{id_of(item)} presumes {name}, and no claim has that id{hint}")

    def _search(self, item: pytest.Item) -> None:
        """A path or a node id on the command line keeps pytest from collecting the other files."""
        self._has_searched = True
        wanted = [self._suite / "experiments", item.path.parent]

        def items_in(collector: pytest.Collector) -> Iterator[pytest.Item]:
            for node in collector.ihook.pytest_make_collect_report(collector=collector).result:
                if isinstance(node, pytest.Item):
                    yield node
                elif any(node.path.is_relative_to(path) or path.is_relative_to(node.path) for path in wanted):
                    yield from items_in(node)

        top = item.listchain()[1]
        assert isinstance(top, pytest.Collector)
        self.tests = {id_of(found): found for found in items_in(top) if kind_of(found)} | self.tests


def run_unreported(item: pytest.Item, *, before: pytest.Item) -> list[pytest.TestReport]:
    """Run a test between two others, and tell nobody. An xdist worker needs verdicts that another reports."""
    item.session._setupstate.teardown_exact(item)
    return runtestprotocol(item, log=False, nextitem=before)
