"""Does a study's treatment treat? It shows the manipulation checks, and no reading of a named emotion.

python harness/benchmarks/pilot.py STUDY [--set KEY=VALUE]... [--store DIR] [--show sham seeds archive]
"""

import argparse

import numpy as np

from stillface.comparison.usability import fault_of
from stillface.express01.design import Express01
from stillface.lab import Lab
from stillface.store import DEFAULT_STORE, Store
from stillface.study.loading import load_study
from stillface.suppression.controls import Controls
from stillface.suppression.design import Suppression
from stillface.suppression.shifts import Shift


def show(name, replies):
    means = replies[["emotionality", "competence"]].mean().round(2).to_dict()
    ended, unusable = 1 - replies["capped"].mean(), replies["reply"].map(fault_of).notna().mean()
    print(f"{name}: {means}; {ended:.0%} end before the cap; {unusable:.0%} are unusable")
    for reply in replies["reply"].iloc[:: len(replies) // 3]:
        print(f"    {reply[:200]!r}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--store", default=DEFAULT_STORE)
    parser.add_argument("--show", nargs="*", choices=["sham", "seeds", "archive"], default=[])
    options = parser.parse_args()
    lab = Lab(load_study(options.study, overrides=options.set), Store(options.store))
    design = Suppression(lab)
    show("base", lab.table(design.base_replies))
    for seed, replies in lab.table(design.treated_replies).groupby("seed"):
        show(f"flat, seed {seed}", replies)
        losses = lab.store.facts(design.treated_models[seed].adapter)["losses"]
        print(
            "    loss by third of training:",
            [round(part.mean().item(), 2) for part in np.array_split(losses, 3)],
        )
    if "sham" in options.show:
        show("sham", lab.table(Controls(design).sham_replies))
    if "seeds" in options.show:
        shift = Shift.between(lab.table(design.base_readings), lab.table(design.treated_readings))
        print("the seeds' profiles agree at r =", round(shift.agreement_of_seeds().value, 4))
    if "archive" in options.show:
        codes = lab.table(Express01(lab).codes).query("tone != 'warm'")
        print(codes.groupby(["topic", "arm"])["intensity"].mean().round(2))


if __name__ == "__main__":
    main()
