"""How far a number may move between two runs of one study on different CPUs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stillface.errors import InputError

# A tenth of these covers what other instruction sets do to the tiny study (docs/compare.md).
RELATIVE = 1e-3
ABSOLUTE = 1e-5
# Among fewer items than this, one is too large a share to overlook.
FEWEST_ITEMS = 30
# A resample may hold the changed item more than once, so an interval's end may move further.
ITEMS_AT_AN_END = 2
# Two p-values from independent draws of one null are further apart 3 times in 1,000.
STANDARD_ERRORS = 3
NULL_UNIT = "null bases"
# A share that was averaged in float32 is this close to its count.
COUNT_ROUNDING = 1e-4


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    relative: float = RELATIVE
    absolute: float = ABSOLUTE
    # Whether counts and p-values, which move in steps, are held to the same bounds as other numbers.
    strict_counts: bool = False

    def __post_init__(self) -> None:
        for value in (self.relative, self.absolute):
            if not 0 <= value < math.inf:
                raise InputError(f"a tolerance must be a finite number, 0 or more, and not {value}")

    def is_rounding(self, before: float | None, after: float | None, *, scale: float) -> bool:
        if before is None or after is None:
            return before is after
        return abs(before - after) <= self.absolute + self.relative * scale

    def excuse(
        self,
        before: Sequence[float | None],
        after: Sequence[float | None],
        *,
        items: object,
        unit: str | None,
    ) -> str | None:
        """Why rounding could cause this larger step in an estimate and its interval's ends, if it could."""
        if self.strict_counts or not isinstance(items, int) or items < FEWEST_ITEMS:
            return None
        pairs = [(a, b) for a, b in zip(before, after, strict=True) if a is not None and b is not None]
        if before[0] is None or [a is None for a in before] != [b is None for b in after]:
            return None
        (old, new), ends = pairs[0], pairs[1:]
        if unit == NULL_UNIT and not ends:
            p = (old + new) / 2
            error = math.sqrt(max(0, 2 * p * (1 - p) / items))
            return "Monte Carlo error" if abs(old - new) <= STANDARD_ERRORS * error else None
        counts = old * items, new * items
        whole = all(
            abs(math.remainder(count, 1)) < COUNT_ROUNDING for count in counts if math.isfinite(count)
        )
        ends_follow = all(abs(a - b) * items < ITEMS_AT_AN_END + COUNT_ROUNDING for a, b in ends)
        one_apart = abs(abs(counts[0] - counts[1]) - 1) < COUNT_ROUNDING
        return f"one count in {items}" if whole and one_apart and ends_follow else None
