"""`@pytest.mark.presumes`: the claims that others rest on are run first, whatever is selected."""

import difflib
from collections.abc import Iterator, Sequence

import pytest

from stillface.errors import InputError
from stillface.plugin.items import PRESUMED, id_of, kind_of


class Presumptions:
    def __init__(self, claims: Sequence[pytest.Item]) -> None:
        """`claims` are those of the whole suite. Of two with one id, the later is meant."""
        self.tests = {id_of(item): item for item in claims}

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
                if name in self.tests:
                    yield name
                elif not marker.kwargs.get("if_present"):
                    close = difflib.get_close_matches(name, self.tests, n=1)
                    hint = f"; did you mean {close[0]}?" if close else ""
                    raise InputError(f"{id_of(item)} presumes {name}, and no claim has that id{hint}")
