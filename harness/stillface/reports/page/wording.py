"""Numbers and lists as the page writes them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stillface.reports import lines
from stillface.reports.records import count_verdicts

Record = Mapping[str, Any]
# Under this, a number is easier to read with an exponent.
SMALLEST_FIXED = 1e-4


def number(value: float | str | None, *, rule: str | None = None) -> str:
    """As in the terminal, with a true minus sign. It has a plus sign too if the rule is about its sign."""
    if value is None or isinstance(value, str):
        return value or "–"
    return lines.number(value, signed=rule in lines.SIGNED).replace("-", "−")


def interval(ends: Sequence[float | None] | None, *, rule: str | None = None) -> str:
    """Both ends to the same place, which gives the larger three digits."""
    if not ends:
        return ""
    largest = max(abs(end or 0) for end in ends)
    shown = [number(end, rule=rule) for end in ends]
    if None not in ends and SMALLEST_FIXED <= largest < 100:
        form = f"{'+' * (rule in lines.SIGNED)}.{2 - math.floor(math.log10(largest))}f"
        shown = [format(end, form).replace("-", "−") for end in ends]
    return "[{},\N{NO-BREAK SPACE}{}]".format(*shown)


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def tally(claims: Iterable[Record]) -> str:
    return count_verdicts(claims).replace("_", " ")
