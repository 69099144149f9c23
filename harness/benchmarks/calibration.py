"""How often each claim is supported when it should not be, and when it should. Prints Markdown tables.

python harness/benchmarks/calibration.py [RUNS]
"""

import sys
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from null_boundaries import CONTROLS, EVERY_CLAIM, support_rates
from planted_states import World, verdict

# A rate of 5% then has a standard error of about one point.
RUNS = 400
COUNTING = ["most_directions_shift", "directions_rise_as_well_as_fall", "shift_is_not_dampening"]


def planted_rates(kind: str, *, runs: int) -> pd.Series:
    worlds = (World(seed, kind) for seed in range(runs))
    passed = pd.DataFrame({c: verdict(c, w) == "supported" for c in [*COUNTING, *CONTROLS]} for w in worlds)
    return passed.assign(**{"every control": passed[list(CONTROLS)].all(axis=1)}).mean()


def show(title: str, columns: dict[str, pd.Series]) -> None:
    print(f"\n{title}\n\n| claim | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for claim, rates in pd.DataFrame(columns).iterrows():
        print(f"| `{claim}` | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


def main(runs: int = RUNS) -> None:
    show(f"At the null boundary, {runs} runs", {"supported": support_rates(EVERY_CLAIM, runs=runs)})
    fewer = max(1, runs // 8)
    kinds = ("specific", "generic", "topical")
    show(f"With a planted shift, {fewer} runs", {kind: planted_rates(kind, runs=fewer) for kind in kinds})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
