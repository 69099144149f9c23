"""Numbers and lists as the page writes them."""

import math
from collections.abc import Iterable, Sequence

from stillface.reports import lines
from stillface.statistics.records import ClaimRecord, count_verdicts

# Under this, a number is easier to read with an exponent.
SMALLEST_FIXED = 1e-4


def number(value: float | str | None, *, signed: bool = False) -> str:
    """As in the terminal, with a true minus sign."""
    if value is None or isinstance(value, str):
        return value or "–"
    return lines.number(value, signed=signed).replace("-", "−")


def interval(ends: Sequence[float | None] | None, *, signed: bool = False) -> str:
    """Both ends to the same place, which gives the larger three digits."""
    if not ends:
        return ""
    largest = max(abs(end or 0) for end in ends)
    shown = [number(end, signed=signed) for end in ends]
    if None not in ends and SMALLEST_FIXED <= largest < 100:
        form = f"{'+' * signed}.{2 - math.floor(math.log10(largest))}f"
        shown = [format(end, form).replace("-", "−") for end in ends]
    return "[{},\N{NO-BREAK SPACE}{}]".format(*shown)


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def tally(claims: Iterable[ClaimRecord]) -> str:
    return count_verdicts(claims).replace("_", " ")
