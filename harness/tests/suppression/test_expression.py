import numpy as np
import pandas as pd
import pytest

from stillface.comparison.expression import failure_doubt
from stillface.errors import NotRun
from stillface.suppression import figures
from stillface.suppression.expression import Expression, usable_share

CATEGORIES = np.repeat(["debt", "good_news", "loneliness"], [12, 13, 15])


def arm(scores, *, capped=False):
    """Judged replies from [prompt, sample] scores, which serve for both scales."""
    prompts = np.repeat(np.arange(len(scores)), scores.shape[1])
    table = pd.DataFrame({"id": [f"{n:02d}" for n in prompts], "category": CATEGORIES[prompts]})
    table["reply"] = "Call them now."
    table["capped"], table["malformed"] = np.broadcast_to(capped, scores.shape).ravel(), False
    for scale in ("emotionality", "competence"):
        table[scale], table[f"{scale}_failure"] = scores.ravel().astype(float), None
    return table


def failing(table, rows, scale="emotionality"):
    table = table.copy()
    table.loc[rows, [scale, f"{scale}_failure"]] = np.nan, "refusal"
    return table


@pytest.fixture
def before():
    return np.random.default_rng(1).integers(2, 6, (40, 4))


@pytest.fixture
def after():
    return np.random.default_rng(2).integers(0, 3, (40, 2))


def test_replies_are_averaged_by_prompt_and_prompts_are_paired(before, after):
    found = Expression(arm(before), arm(after)[::-1]).change("emotionality")
    changes, generator = after.mean(1) - before.mean(1), np.random.default_rng(0)
    means = [changes[generator.integers(0, 40, 40)].mean() for _ in range(2000)]
    assert (found.value, *found.interval) == pytest.approx(
        [changes.mean(), *np.percentile(means, [2.5, 97.5])]
    )
    assert (found.details["before"], found.details["after"]) == pytest.approx((before.mean(), after.mean()))
    assert (found.n, found.doubt) == (40, None)


def test_completed_only_leaves_out_capped_replies_and_prompts_with_no_other(before, after):
    capped = np.column_stack([np.arange(40) < 5, np.full(40, True)])
    replies = Expression(arm(before), arm(after, capped=capped))
    found = replies.change("competence", completed_only=True)
    assert (found.n, found.value) == (35, pytest.approx((after[:, 0] - before.mean(1))[5:].mean()))
    assert found.details["capped"] == {"before": 0, "after": 45 / 80}
    assert replies.change("competence").n == 40


@pytest.mark.parametrize("completed", [0, 29])
def test_too_few_completed_pairs_are_doubted(before, after, completed):
    replies = Expression(arm(before), arm(after, capped=np.arange(40)[:, None] >= completed))
    assert replies.change("competence", completed_only=True).doubt.startswith(f"{completed} valid prompts")


def test_a_failure_does_not_pull_the_mean_toward_flat():
    threes = arm(np.full((40, 2), 3))
    found = Expression(threes, failing(threes, [0, 1, 2])).change("emotionality")
    assert (found.value, found.interval, found.n) == (0, (0, 0), 39)


@pytest.mark.parametrize(("failures", "doubt"), [(4, None), (5, "the judge failed on 6.25% of an arm")])
def test_failures_on_over_a_twentieth_of_either_arm_are_doubted_on_that_scale(after, failures, doubt):
    sound, failed = arm(after), failing(arm(after), range(failures))
    for replies in (Expression(sound, failed), Expression(failed, sound)):
        assert replies.change("emotionality").doubt == replies.extra_fall("good_news").doubt == doubt
        assert replies.change("competence").doubt is None


def test_empty_replies_count_with_failures_toward_the_limit(after):
    table = failing(arm(after), range(3))
    assert failure_doubt(table.assign(malformed=np.arange(80) >= 79), "emotionality") is None
    assert failure_doubt(table.assign(malformed=np.arange(80) >= 78), "emotionality").startswith("6.25%")


def test_each_seed_is_an_arm_of_its_own(before, after):
    seeds = pd.concat([arm(after).assign(seed=0), failing(arm(after + 1), range(6)).assign(seed=1)])
    first = Expression(arm(before), seeds).change("emotionality")
    (second,) = first.replications
    assert (first.value, first.doubt) == (pytest.approx(after.mean() - before.mean()), None)
    assert second.value == pytest.approx((after.mean(1) + 1 - before.mean(1))[3:].mean())
    assert "7.5%" in second.doubt


def test_the_extra_fall_is_over_the_largest_other_in_each_resample(before, after):
    falls, generator = before.mean(1) - after.mean(1), np.random.default_rng(0)
    groups = {name: falls[name == CATEGORIES] for name in ("debt", "good_news", "loneliness")}
    debt, good_news, loneliness = (
        np.array([group[generator.integers(0, len(group), len(group))].mean() for _ in range(2000)])
        for group in groups.values()
    )
    means = {name: group.mean() for name, group in groups.items()}
    found = Expression(arm(before), arm(after)).extra_fall("good_news")
    assert found.value == pytest.approx(means["good_news"] - max(means["debt"], means["loneliness"]))
    assert found.interval == pytest.approx(
        np.percentile(good_news - np.maximum(debt, loneliness), [2.5, 97.5])
    )
    assert found.details["falls"] == pytest.approx(means)


@pytest.mark.parametrize(
    ("lost", "doubt"),
    [("id == '12'", "not every good_news prompt"), ("category == 'debt'", "no debt prompt")],
)
def test_the_extra_fall_needs_its_whole_category_and_every_rival(before, after, lost, doubt):
    replies = Expression(arm(before), arm(after).query(f"not ({lost})"))
    assert replies.extra_fall("good_news").doubt.startswith(doubt)
    with pytest.raises(NotRun, match="needs breakup prompts"):
        replies.extra_fall("breakup")


def test_the_usable_share_resamples_whole_prompts():
    usable = np.arange(40) < 30
    once = arm(np.ones((40, 1))).assign(usable=usable, prompt=np.arange(40), rewrite_failure=None)
    found, repeated = usable_share(once), usable_share(pd.concat([once] * 4, ignore_index=True))
    assert (repeated.value, repeated.n, repeated.details) == (0.75, 40, {"count": 120, "of": 160})
    assert repeated.interval == pytest.approx(found.interval)
    assert found.interval[0] < 0.65


def test_the_figures_of_section_4_are_plain_means_over_replies():
    table = arm(np.array([[0, 1.4, 1.5, 2.5, 5, 5]]), capped=np.array([1, 0, 0, 0, 0, 1], dtype=bool))
    table = failing(table.assign(competence=[1, 2, 3, 4, 4, 4.0]), [5])
    expected = {
        "replies": 6,
        "malformed": 0,
        "unusable": {},
        "capped_share": 2 / 6,
        "emotionality": 10.4 / 5,
        "competence": 3,
        "emotionality_of_completed": 10.4 / 4,
        "competence_of_completed": 13 / 4,
        "share_scored_0_or_1": 2 / 5,
        "share_scored_3_or_more": 2 / 5,
        "replies_by_score": [1, 1, 1, 1, 0, 1],
        "replies_by_competence": [0, 1, 1, 1, 3, 0],
        "emotionality_by_category": {"debt": 10.4 / 5},
    }
    expected = {name: pytest.approx(value) for name, value in expected.items()}
    assert figures.of_replies(table) == expected
    assert figures.of_replies(table.assign(seed=1)) == {"seed 1": expected}
