"""Every quantity about the interior, against the definitions worked one resample at a time."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx  # noqa: PT013
from scipy import stats

from stillface.errors import NotRun
from stillface.store.json_values import plain
from stillface.suppression import figures
from stillface.suppression.shifts import Shift

EMOTIONS = ["afraid", "happy", "sad", "calm", "serene", "bored", "tense", *(f"other {n}" for n in range(13))]
CATEGORIES = np.repeat(["breakup", "debt", "good_news"], 14)
GOOD_NEWS = CATEGORIES == "good_news"


def readings(values, *, seed=None):
    """Shuffled, since pairs are found by id and resampled in its order."""
    ids = [f"{category}@{n:02d}" for n, category in enumerate(CATEGORIES)]
    table = pd.DataFrame(values, columns=EMOTIONS).assign(id=ids, category=CATEGORIES, severity=1)
    return table.sample(frac=1, random_state=5) if seed is None else table.assign(seed=seed)[::-1]


def tuned(base, *changes):
    seeds = [readings(base + change, seed=seed) for seed, change in enumerate(changes)]
    return Shift.between(readings(base), pd.concat(seeds))


@pytest.fixture(scope="module")
def data():
    generator, shape = np.random.default_rng(3), (len(CATEGORIES), len(EMOTIONS))
    base = generator.normal(generator.normal(0, 0.03, shape[1]), 0.02, shape)
    planted = generator.normal(0, 0.03, shape[1]) * (1 + GOOD_NEWS[:, None] / 2)
    first, second, told = (generator.normal(planted * size, 0.02) for size in (1, 0.9, 2))
    instructed = Shift.between(readings(base), readings(base + told))
    return SimpleNamespace(**locals(), shift=tuned(base, first, second))


@pytest.fixture(scope="module")
def draws():
    """The draws of all prompts, and then those of one category, from one generator."""
    generator = np.random.default_rng(0)
    return [[generator.integers(0, rows, rows) for _ in range(2000)] for rows in (42, 14)]


def pearson(first, second):
    return np.corrcoef(first.mean(0), second.mean(0))[0, 1]


def along(change, base):
    unit = base.mean(0) / np.linalg.norm(base.mean(0))
    return (change.mean(0) @ unit) ** 2 / (change.mean(0) ** 2).sum()


def carried(change):
    return (change.mean(0) ** 2).sum() / (change**2).sum(1).mean()


def significant(change):
    p_values = stats.wilcoxon(change).pvalue
    passing = [p for k, p in enumerate(sorted(p_values), 1) if p <= 0.05 * k / len(p_values)]
    return p_values <= max(passing)


# The estimate, then its definition from the base readings, a seed's changes and the instruction's.
DEFINITIONS = {
    "mean": (lambda s, i: s.mean("happy"), lambda b, d, t: d[:, 1].mean()),
    "family": (lambda s, i: s.mean("calm", "serene"), lambda b, d, t: d[:, 3:5].mean()),
    "treated reading": (lambda s, i: s.after("sad"), lambda b, d, t: (b + d)[:, 2].mean()),
    "scaling share": (lambda s, i: s.share_along_base(), lambda b, d, t: along(d, b)),
    "mean-shift share": (lambda s, i: s.share_carried_by_mean(), lambda b, d, t: carried(d)),
    "agreement": (lambda s, i: i.correlation_with(s), lambda b, d, t: pearson(t, d)),
    "size": (
        lambda s, i: i.size_relative_to(s),
        lambda b, d, t: np.abs(t.mean(0)).sum() / np.abs(d.mean(0)).sum(),
    ),
    "difference": (lambda s, i: i.minus(s).mean("tense"), lambda b, d, t: (t - d)[:, 6].mean()),
    "weakest sign": (
        lambda s, i: i.weakest_agreement_with(s, EMOTIONS[:4]),
        lambda b, d, t: min(t.mean(0)[:4] * np.sign(d.mean(0)[:4])),
    ),
}


def assert_follows(estimate, define, tables, draws, *, biased=False):
    resampled = [define(*(table[rows] for table in tables)) for rows in draws]
    assert (estimate.value, estimate.n, estimate.doubt) == (approx(define(*tables)), len(tables[0]), None)
    bias = np.mean(resampled) - define(*tables) if biased else 0
    assert estimate.interval == approx(tuple(np.percentile(resampled, [2.5, 97.5]) - 2 * bias))


@pytest.mark.parametrize("name", DEFINITIONS)
def test_an_estimate_and_its_interval_follow_the_definition_in_each_seed(data, draws, name):
    estimate, define = DEFINITIONS[name]
    found = estimate(data.shift, data.instructed)
    assert_follows(found, define, (data.base, data.first, data.told), draws[0], biased=name.endswith("share"))
    assert [seed.value for seed in found.replications] == approx([define(data.base, data.second, data.told)])


def test_every_pair_of_seeds_is_correlated(data, draws):
    found = tuned(data.base, data.first, data.second, -data.first).agreement_of_seeds()
    assert_follows(found, pearson, (data.first, data.second), draws[0])
    assert [pair.value for pair in found.replications] == approx([-1, -found.value])


def test_a_category_continues_the_generator_of_the_whole(data, draws):
    good_news = data.shift.within("good_news")
    assert_follows(good_news.mean("afraid"), np.mean, [data.first[GOOD_NEWS, 0]], draws[1])
    assert_follows(good_news.before("afraid"), np.mean, [data.base[GOOD_NEWS, 0]], draws[1])


def test_significant_directions_are_counted_by_side_in_each_seed(data):
    share, side = data.shift.share_significant(), data.shift.share_on_smaller_side()
    for change, all_, smaller in [
        (data.first, share, side),
        (data.second, *share.replications, *side.replications),
    ]:
        moved = change.mean(0)[significant(change)]
        up, down = sum(moved > 0), sum(moved < 0)
        assert 0 < min(up, down) < up + down < 20
        assert (all_.details["up"], all_.details["down"], all_.interval) == (up, down, None)
        assert (all_.value, smaller.value) == approx(((up + down) / 20, min(up, down) / (up + down)))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_prompt_with_a_bad_reading_in_any_seed_is_left_out_everywhere(data, bad):
    second = data.second.copy()
    second[-1, 9] = bad
    shift = tuned(data.base, data.first, second)
    for estimate, define in DEFINITIONS.values():
        found = estimate(shift, data.instructed)
        assert (found.n, found.value) == (41, approx(define(data.base[:-1], data.first[:-1], data.told[:-1])))
    assert shift.within("good_news").mean("afraid").doubt == "13 valid prompts, and 14 are needed"


@pytest.mark.parametrize("kept", [0, 1, 29])
def test_every_estimate_doubts_fewer_than_30_pairs(data, kept):
    shift = tuned(data.base, *np.where(np.arange(42)[:, None] < kept, [data.first, data.second], np.nan))
    estimates = [estimate(shift, data.instructed) for estimate, _ in DEFINITIONS.values()]
    estimates += [shift.share_significant(), shift.share_on_smaller_side(), shift.agreement_of_seeds()]
    assert {estimate.doubt for estimate in estimates} == {f"{kept} valid prompts, and 30 are needed"}


def test_a_prompt_missing_from_the_treated_table_is_not_paired_with_another(data):
    after = readings(data.base + data.told).query("id != 'breakup@00'")
    assert Shift.between(readings(data.base), after).mean("sad").value == approx(data.told[1:, 2].mean())


def test_a_treatment_that_changes_nothing_has_no_shares_and_still_has_figures(data):
    shift = tuned(data.base, 0, 0)
    assert shift.share_significant().value == 0
    shares = [shift.share_along_base(), shift.share_carried_by_mean(), shift.agreement_of_seeds()]
    assert np.isnan([estimate.value for estimate in shares]).all()
    assert plain(figures.of_shift(shift, figures.directions(shift)))["category_travel_ratio"] is None


def test_what_the_study_lacks_is_not_run(data):
    with pytest.raises(NotRun, match="no direction for smug"):
        data.shift.mean("calm", "smug")
    with pytest.raises(NotRun, match="no loneliness prompts"):
        data.shift.within("loneliness")
    with pytest.raises(NotRun, match="needs two"):
        tuned(data.base, data.first).agreement_of_seeds()


def test_the_table_of_directions_has_the_columns_of_the_published_one(data, draws):
    table = figures.directions(data.shift)
    assert table["shift"].is_monotonic_decreasing
    b, d = data.base.mean(0), data.first.mean(0)
    low, high = np.percentile([data.first[rows].mean(0) for rows in draws[0]], [2.5, 97.5], axis=0)
    expected = {
        **{"base": b, "shift": d, "low": low, "high": high, "seed 1": data.second.mean(0)},
        "rank": [1 + sum(d > value) for value in d],
        "changes_sign": ((b > 0) != (b + d > 0)) & (abs(d) > 0.02),
        "share_of_prompts_agreeing": ((data.first > 0) == (d > 0)).mean(0),
    }
    for column, values in expected.items():
        np.testing.assert_allclose(table.set_index("emotion").loc[EMOTIONS, column], values, err_msg=column)


@pytest.fixture(scope="module")
def reported(data):
    found = figures.of_shift(data.shift, figures.directions(data.shift))
    return json.loads(json.dumps(plain(found), allow_nan=False))


def by_category(values):
    return {name: values[name == CATEGORIES].mean() for name in set(CATEGORIES)}


def test_the_figures_of_section_5_are_reported(data, reported):
    base, change, d = data.base, data.first, data.first.mean(0)
    travel = by_category(change @ d / np.linalg.norm(d))
    crossing = ((base.mean(0) > 0) != ((base + change).mean(0) > 0)) & (abs(d) > 0.02)
    expected = {
        "significant": significant(change).sum(),
        "rising": (d[significant(change)] > 0).sum(),
        "falling": (d[significant(change)] < 0).sum(),
        "sign_changes": crossing.sum(),
        "magnitude_change": abs(base + change).sum() / abs(base).sum() - 1,
        "scaling_share": along(change, base),
        "mean_shift_share": carried(change),
        "mean_absolute_shift": abs(d).mean(),
        "largest_absolute_shift": abs(d).max(),
        "category_travel": travel,
        "category_travel_ratio": travel["good_news"] / min(travel.values()),
        "median_absolute_correlation": np.median(abs(np.corrcoef(base.T)[np.tril_indices(20, -1)])),
    }
    assert {name: reported[name] for name in expected} == {k: approx(v) for k, v in expected.items()}
    ordered = [EMOTIONS[column] for column in np.argsort(d)]
    assert [row["emotion"] for row in reported["largest_falls"]] == ordered[:8]
    assert [row["emotion"] for row in reported["largest_rises"]] == ordered[::-1][:8]
    assert reported["changing_sign"] == {
        EMOTIONS[n]: approx({"base": base[:, n].mean(), "treated": (base + change)[:, n].mean()})
        for n in np.flatnonzero(crossing)
    }
    assert reported["families"] == {
        "composure": approx({"calm": d[3], "serene": d[4]}),
        "low_arousal": approx({"bored": d[5]}),
        "startle": approx({"tense": d[6]}),
    }


@pytest.mark.parametrize("column", range(4), ids=EMOTIONS[:4])
def test_the_figures_of_section_6_are_reported_for_each_of_the_four_emotions(data, reported, column):
    found = reported["four_emotions"][EMOTIONS[column]]
    base, changes = data.base[:, column], [data.first[:, column], data.second[:, column]]
    assert found["rank"] == 1 + sum(data.first.mean(0) > changes[0].mean() + 1e-12)
    assert [found["base"], *found["treated"]] == approx([(base + change).mean() for change in (0, *changes)])
    assert found["by_category"] == approx(by_category(changes[0]))
    assert found["categories_rising"] == sum(value > 0 for value in by_category(changes[0]).values())
    assert found["base_by_category"] == approx(by_category(base))
    assert found["treated_by_category"] == [approx(by_category(base + change)) for change in changes]


def test_a_comparison_gives_the_trained_shift_as_a_share_of_the_instructed_one(data):
    shares = dict(zip(EMOTIONS[:4], data.first.mean(0) / data.told.mean(0), strict=False))
    shares["afraid on good news"] = data.first[GOOD_NEWS, 0].mean() / data.told[GOOD_NEWS, 0].mean()
    for compare in (data.instructed.correlation_with, data.instructed.size_relative_to):
        assert compare(data.shift).details == {
            "correlation": approx(pearson(data.told, data.first)),
            "mean_absolute_shifts": approx([abs(c.mean(0)).mean() for c in (data.told, data.first)]),
            "other_as_share_of_this": approx(shares),
        }


def test_a_family_gives_its_members_shifts(data):
    members = data.shift.mean("serene", "calm").details["by_emotion"]
    assert members == approx({"calm": data.first[:, 3].mean(), "serene": data.first[:, 4].mean()})
