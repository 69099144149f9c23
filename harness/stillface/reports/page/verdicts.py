"""The verdict table: its groups, and the small plot of each estimate against its rule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stillface.statistics.records import ClaimRecord, Comparison, Verdict

KINDS = {"claim": "claims", "control": "controls"}
PRIMARY, EXPLORATORY, NOT_RUN = "Primary claims", "Exploratory, not preregistered", "Claims with no result"
# In pixels. The margin keeps a dot at either extreme whole.
WIDTH, MARGIN, LANE = 110, 7, 7
# More seeds than this would not fit a row. All are listed under it.
MAX_LANES = 4


@dataclass(frozen=True)
class Gauge:
    """Where things lie along one row's own scale."""

    # The span that supports the claim, and the thresholds that bound it.
    span: tuple[float, float]
    thresholds: list[float]
    # For each seed: its height, the estimate, and the ends of the interval.
    marks: list[tuple[float, ...]]
    height: int
    width: int = WIDTH


def groups(claims: Sequence[ClaimRecord], titles: Mapping[str, str]) -> dict[str, list[ClaimRecord]]:
    """By heading: primary claims, each experiment's, the user's own, the exploratory, and those not run."""

    def heading(claim: ClaimRecord) -> str:
        if claim.kind == "exploratory":
            return EXPLORATORY
        if claim.verdict == Verdict.NOT_RUN:
            return NOT_RUN
        if claim.primary:
            return PRIMARY
        return f"{titles.get(claim.experiment or '', 'Other')} {KINDS[claim.kind]}"

    named = [f"{name} {kind}" for name in (*titles.values(), "Other") for kind in KINDS.values()]
    grouped: dict[str, list[ClaimRecord]] = {name: [] for name in (PRIMARY, *named, EXPLORATORY, NOT_RUN)}
    for claim in claims:
        if claim.kind != "gate":
            grouped[heading(claim)].append(claim)
    return {name: members for name, members in grouped.items() if members}


def gauge(claim: Comparison) -> Gauge | None:
    seeds = [seed for seed in claim.seeds or [claim] if seed.estimate is not None][:MAX_LANES]
    low = max((bound.low for bound in claim.bounds if bound.low is not None), default=-math.inf)
    high = min((bound.high for bound in claim.bounds if bound.high is not None), default=math.inf)
    if not seeds or low > high or (math.isinf(low) and math.isinf(high)):
        return None
    # A lone point on a scale of its own would always lie equally far from the threshold.
    if len(seeds) == 1 and not seeds[0].interval:
        return None
    thresholds = sorted(filter(math.isfinite, {low, high}))
    marks: list[list[Any]] = [
        [
            seed.estimate,
            *(ends if (ends := seed.interval) and None not in ends else [seed.estimate] * 2),
        ]
        for seed in seeds
    ]
    values = [*thresholds, *(value for mark in marks for value in mark)]
    least, most = min(values), max(values)
    if least == most:
        least, most = least - 1, most + 1
    # Room on both sides of a threshold, so that the side which supports the claim can always be seen.
    room = (most - least) / 5
    least, most = min(least, thresholds[0] - room), max(most, thresholds[-1] + room)

    def place(value: float) -> float:
        along = MARGIN + (WIDTH - 2 * MARGIN) * (value - least) / ((most - least) or 1)
        return round(min(max(along, 0), WIDTH), 1)

    height = LANE * (max(len(marks), 2) + 1)
    lanes = [height * (lane + 1) / (len(marks) + 1) for lane in range(len(marks))]
    placed = [(lane, *map(place, mark)) for lane, mark in zip(lanes, marks, strict=True)]
    return Gauge((place(low), place(high)), list(map(place, thresholds)), placed, height)
