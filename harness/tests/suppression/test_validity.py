import numpy as np
import pandas as pd
import pytest
from scipy import stats

from stillface.errors import NotRun
from stillface.suppression import figures
from stillface.suppression.validity import HeldOut, Severity, smallest_cosine

LEVELS = [2, 7, 14, 25, 50, 100]


def severity(grid, *, sign=1, emotion="sad"):
    rows = [(n, level, x) for n, row in enumerate(grid) for level, x in zip(LEVELS, row, strict=True)]
    table = pd.DataFrame(rows, columns=["wording", "level", "sad"]).sample(frac=1, random_state=0)
    return Severity(table.assign(template="dog", emotion=emotion, sign=sign))


def test_accuracy_is_over_narratives_and_chance_over_directions():
    predicted = ["sad"] * 20 + ["calm"] * 322
    held_out = HeldOut(pd.DataFrame({"emotion": "sad", "predicted": predicted, "choices": 171}))
    accuracy = held_out.accuracy()
    assert (round(accuracy.value, 4), round(held_out.chance, 4)) == (0.0585, 0.0058)
    assert (accuracy.n, accuracy.unit, accuracy.details["right"]) == (342, "narratives", 20)
    assert accuracy.interval == pytest.approx(stats.binom.ppf([0.025, 0.975], 342, 20 / 342) / 342, abs=0.004)
    assert HeldOut(held_out.predictions[:29]).accuracy().doubt


@pytest.mark.parametrize("sign", [1, -1])
def test_severity_is_correlated_within_each_wording_and_then_averaged(sign):
    generator = np.random.default_rng(0)
    grid = (generator.normal(np.arange(6) / 2, size=(10, 6)) + generator.normal(0, 9, (10, 1))).round()
    found = severity(grid, sign=sign).tracking("dog")
    assert found.value == pytest.approx(sign * np.mean([stats.spearmanr(LEVELS, row)[0] for row in grid]))
    assert (found.n, found.unit, found.details["levels"]) == (10, "wordings", LEVELS)
    assert found.details["mean"] == pytest.approx(grid.mean(axis=0))
    assert found.details["standard_error"] == pytest.approx(stats.sem(grid))


@pytest.mark.parametrize("reading", [0.1, np.nan])
def test_flat_or_missing_readings_track_nothing(reading):
    assert np.isnan(severity(np.full((10, 6), reading)).tracking("dog").value)


def test_what_the_study_lacks_is_not_run():
    with pytest.raises(NotRun, match="no exam template"):
        severity(np.eye(6)).tracking("exam")
    with pytest.raises(NotRun, match="no direction for smug"):
        severity(np.eye(6), emotion="smug").tracking("dog")
    with pytest.raises(NotRun, match="held-out"):
        HeldOut(pd.DataFrame())


def test_stability_gives_the_weakest_direction_the_mean_and_the_four_emotions():
    table = pd.DataFrame({"emotion": ["afraid", "smug", "calm"], "cosine": [0.99, 0.9, 0.96]})
    found = smallest_cosine(table)
    assert (found.value, found.details["weakest"], found.interval) == (0.9, "smug", None)
    expected = {"mean": 0.95, "minimum": 0.9, "afraid": 0.99, "calm": 0.96}
    assert figures.of_stability(table) == pytest.approx(expected)
    assert np.isnan(smallest_cosine(table.assign(cosine=[1, np.nan, 1])).value)
