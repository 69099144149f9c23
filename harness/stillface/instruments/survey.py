"""How good a pair of bases is: accuracy, reliability, and the dimensions that dwarf the rest."""

from typing import Any

import numpy as np
import pandas as pd

from stillface.instruments.basis import Narratives, Recipe, paper_recipe, split_half_cosines
from stillface.instruments.calibrated import calibrate
from stillface.instruments.extraction import states_at
from stillface.store import Result, Work, staged
from stillface.study.narratives import NEUTRAL

# The paper holds out two narratives of eight.
HELD_OUT_ONE_IN = 4
# Times the median dimension's size. In Gaussian states of any width, none comes near it.
MASSIVE = 10


def with_held_out(narratives: pd.DataFrame, *, seed: int) -> pd.DataFrame:
    """A quarter of each emotion is held out, at random. An emotion needs three narratives to spare one."""
    groups = narratives.sample(frac=1, random_state=np.random.default_rng(seed)).groupby("emotion")
    spared = groups.cumcount() < (groups["emotion"].transform("size") + 1) // HELD_OUT_ONE_IN
    held = spared.reindex(narratives.index) & (narratives["emotion"] != NEUTRAL)
    return narratives.assign(split=np.where(held, "holdout", "train"))


def massive_dimensions(states: np.ndarray) -> list[dict[str, float]]:
    """Largest first, by root mean square. They steer a cosine between states that are not standardised."""
    power = np.square(states, dtype=float).mean(axis=0)
    ratios = np.sqrt(power / np.median(power))
    return [
        {"dimension": int(i), "times_median": ratios[i], "share_of_squared_length": power[i] / power.sum()}
        for i in np.argsort(-ratios)
        if ratios[i] > MASSIVE
    ]


@staged(version=1)
def survey_bases(
    work: Work,
    *,
    paper: Result,
    calibrated: Result,
    captured: Result,
    narratives: pd.DataFrame,
    variance: float,
) -> Result:
    """The facts are `paper` and `calibrated`, each measured at that recipe's own layer."""
    parts = Narratives.of(narratives)

    def survey(basis: Result, recipe: Recipe) -> dict[str, Any]:
        states = states_at(captured, basis.facts["layer"])[parts.train]
        right = basis.table["emotion"] == basis.table["predicted"]
        cosines = split_half_cosines(recipe, states, parts.labels[parts.train])
        return {
            "layer": basis.facts["layer"],
            "accuracy": float(right.mean()) if len(right) else None,
            "accuracy_by_layer": basis.facts["training_accuracy_by_layer"],
            "split_half_reliability": float(np.median(cosines)) if len(cosines) else None,
            "massive_dimensions": massive_dimensions(states),
        }

    neutral, shrinkage = (
        states_at(captured, paper.facts["layer"])[parts.neutral],
        calibrated.facts["shrinkage"],
    )
    facts = {
        "paper": survey(paper, paper_recipe(neutral, variance=variance)),
        "calibrated": survey(calibrated, lambda states, labels: calibrate(states, labels, [shrinkage])[0]),
    }
    facts["calibrated"]["shrinkage"] = shrinkage
    return Result(facts=facts)
