"""Every claim of the suite. A path, a node id or --ignore keeps pytest from collecting some of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from stillface.plugin.items import kind_of
from stillface.seal.source import is_test_file


class WholeSuite:
    def __init__(self, collected: Sequence[pytest.Item], root: Path) -> None:
        """`collected` is what pytest found, before `-k` or `-m` left any out."""
        # The files in `experiments/` that cannot be collected, so that their claims are not known.
        self.broken: list[str] = []
        self._root, self._visited = root, set[Path]()
        given = {item.nodeid: item for item in collected}
        found: list[pytest.Item] = []
        if any(map(kind_of, collected)):
            top = collected[0].listchain()[1]
            assert isinstance(top, pytest.Collector)
            found += self._items_in(top, [root / "experiments", *{item.path.parent for item in collected}])
            for file in sorted(set((root / "experiments").rglob("*.py")) - self._visited):
                if is_test_file(file.name):
                    found += self._items_in(pytest.Module.from_parent(top, path=file), [file])
        self.claims = list(filter(kind_of, ({item.nodeid: item for item in found} | given).values()))

    def _items_in(self, collector: pytest.Collector, wanted: Sequence[Path]) -> Iterator[pytest.Item]:
        self._visited.add(collector.path)
        report = collector.ihook.pytest_make_collect_report(collector=collector)
        if report.failed and collector.path.is_relative_to(self._root / "experiments"):
            self.broken.append(collector.path.relative_to(self._root).as_posix())
        for node in report.result:
            if isinstance(node, pytest.Item):
                yield node
            elif any(node.path.is_relative_to(path) or path.is_relative_to(node.path) for path in wanted):
                yield from self._items_in(node, wanted)
