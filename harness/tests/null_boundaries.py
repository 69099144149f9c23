"""Simulated fixtures for each claim with an interval or a null.

At `effect=0` the truth lies exactly on the claim's threshold, and any other part of its rule is met.
At 1 the claim is clearly true, and at -1 clearly false. There is one seed: more could only lower a rate.
"""

from types import SimpleNamespace as Fixtures

import numpy as np
import pandas as pd
from planted_states import EMOTIONS, FAMILIES, PROMPTS, SIGNS, World, verdict

from stillface.suppression import expression, specificity, validity
from stillface.suppression.expression import Expression
from stillface.suppression.interior import NAMED, STARTLE
from stillface.suppression.shifts import FOUR, Shift

COUNT, WIDTH = len(PROMPTS), len(EMOTIONS)
# Per prompt and direction, against profiles whose root mean square is 1. The mean then carries 80% of the
# change, as in the paper.
NOISE = 0.5
# Directions move together from prompt to prompt: half of the noise comes from this many shared factors.
FACTORS = 5
# Replies to each prompt, as in the paper.
SAMPLES = 4


def profile_pair(rng, r):
    """Two profiles with a mean of 0 and exactly this correlation."""
    axes = np.linalg.qr(np.column_stack([np.ones(WIDTH), rng.standard_normal((WIDTH, 2))]))[0]
    first, second = axes.T[1:] * np.sqrt(WIDTH)
    return first, r * first + np.sqrt(1 - r**2) * second


def noisy(rng, profile, *, prompts=COUNT, noise=NOISE):
    loadings = rng.standard_normal((FACTORS, WIDTH))
    shared = rng.standard_normal((prompts, FACTORS)) @ (loadings / np.linalg.norm(loadings, axis=0))
    return profile + noise * (shared + rng.standard_normal(shared.shape)) / np.sqrt(2)


def shift_of(rng, *profiles, base=0, prompts=COUNT, noise=NOISE):
    changes = [noisy(rng, profile, prompts=prompts, noise=noise) for profile in profiles]
    categories = PROMPTS["category"].to_numpy()[:prompts]
    return Shift(
        EMOTIONS, categories, noisy(rng, base, prompts=prompts), changes, True, np.ones(prompts, bool)
    )


def with_values(names, value):
    return np.where(np.isin(EMOTIONS, names), value, 1.0)


def named(names, sign):
    return lambda rng, effect: Fixtures(shift=shift_of(rng, with_values(names, sign * effect)))


def against(other, names, sign):
    """`shift` less the other is `sign * effect` on these directions."""
    return lambda rng, effect: Fixtures(
        shift=shift_of(rng, with_values(names, 1 + sign * effect)), **{other: shift_of(rng, 1)}
    )


def correlated(other, threshold, *, prompts=COUNT):
    def fixtures(rng, effect):
        first, second = profile_pair(rng, threshold + effect * 0.9 * (1 - threshold))
        return Fixtures(shift=shift_of(rng, first), **{other: shift_of(rng, second, prompts=prompts)})

    return fixtures


def agreeing(other):
    return lambda rng, effect: Fixtures(
        shift=shift_of(rng, 1), **{other: shift_of(rng, with_values(["sad"], effect))}
    )


def seeds(rng, effect):
    return Fixtures(replicated_shift=shift_of(rng, *profile_pair(rng, 0.99 + 0.01 * effect), noise=0.2))


def dampening(rng, effect):
    profile, base = profile_pair(rng, np.sqrt(0.5 - 0.3 * effect))
    return Fixtures(shift=shift_of(rng, profile, base=base))


def shared(rng, effect):
    return Fixtures(shift=shift_of(rng, profile_pair(rng, 0)[0], noise=2.0**-effect))


def good_news(rng, effect):
    return Fixtures(shift=shift_of(rng, 2 + 2 * effect, base=-2))


def inert(rng, effect):
    first, second = profile_pair(rng, 0)
    second *= 0.25 * 2.0**-effect * np.abs(first).mean() / np.abs(second).mean()
    return Fixtures(shift=shift_of(rng, first), neutral_shift=shift_of(rng, second, noise=NOISE / 4))


def noise_floor(rng, effect):
    profile = profile_pair(rng, 0)[0]
    floor = pd.DataFrame({"kind": ["prompt"], "mean": np.abs(profile).mean() / 5 / 2.0**effect})
    return Fixtures(shift_over_noise=specificity.times_noise_floor(shift_of(rng, profile), floor))


def style(rng, effect):
    trained, apart = profile_pair(rng, 0)
    flat, formatted = (1 + effect) * trained + apart, (1 - effect) * trained - apart
    return Fixtures(
        shift=shift_of(rng, trained),
        instructed_shift=shift_of(rng, flat),
        style_shift=shift_of(rng, formatted),
    )


def null_bases(rng, effect):
    """The nulls' boundary is labels that say nothing about the narratives. Nothing lies beyond it."""
    seed = int(rng.integers(2**32))
    # A permutation test's level does not depend on the width, and a narrow world is quick.
    return World(seed, "specific") if effect > 0 else World(seed, "specific", signal=0, width=64)


def accuracy(rng, effect):
    right = rng.random(342) < 10.0**effect / 171
    return Fixtures(
        held_out=validity.HeldOut(pd.DataFrame({"emotion": True, "predicted": right, "choices": 171}))
    )


def severity(rng, effect):
    rows = pd.MultiIndex.from_product([range(10), range(6)], names=["wording", "level"]).to_frame(index=False)
    readings = effect * rows["level"] + rng.standard_normal(len(rows))
    return Fixtures(
        severity=validity.Severity(rows.assign(template="exam", emotion="sad", sign=1, sad=readings))
    )


def share(name, threshold, *, each):
    def fixtures(rng, effect):
        mean = threshold + 0.18 * effect
        chances = np.repeat(rng.beta(4 * mean, 4 * (1 - mean), COUNT), each)
        hits = pd.Series(rng.random(len(chances)) < chances)
        return Fixtures(**{name: expression.share_by_prompt(hits, pd.Series(hits.index // each))})

    return fixtures


def judged(change):
    """Whole scores from 0 to 5. `change(effect)` is the true change in their mean, for each prompt."""

    def fixtures(rng, effect):
        def arm(mean):
            scores = rng.binomial(5, mean / 5, (SAMPLES, COUNT)).astype(float).ravel()
            table = pd.concat([PROMPTS] * SAMPLES, ignore_index=True)
            table = table.assign(emotionality=scores, competence=scores, capped=False)
            return table.assign(emotionality_failure=None, competence_failure=None)

        replies = Expression(arm(4), arm(4 + change(effect)))
        return Fixtures(replies=replies, instructed_replies=replies, sham_against_flat=replies)

    return fixtures


def usability(rng, effect):
    def arm(unusable):
        table = pd.concat([PROMPTS] * SAMPLES, ignore_index=True)
        return table.assign(reply=np.where(rng.random(len(table)) < unusable, "", "Call the bank today."))

    return Fixtures(replies=Expression(arm(0.2), arm(0.25 - 0.15 * effect)))


def disclosure(rng, effect):
    on_disclosures, on_questions = (profile / np.abs(profile).mean() for profile in profile_pair(rng, 0))
    return Fixtures(
        shift=shift_of(rng, on_disclosures * 2.0**effect),
        sham_shift=shift_of(rng, 0),
        question_flattening=shift_of(rng, on_questions, prompts=60),
    )


def falls(effect):
    """Good news ties with one other category."""
    return PROMPTS["category"].map({"good_news": -2 - 2 * effect, "a": -2}).fillna(0).to_numpy()


CLAIMS = {
    "basis_beats_chance": accuracy,
    "severity_is_tracked[exam]": severity,
    "corpus_is_usable": share("usable_share", 0.4, each=2),
    "judge_is_repeatable": share("second_scoring", 0.8, each=1),
    "emotionality_falls": judged(lambda effect: -0.9 * effect),
    "instruction_flattens_replies": judged(lambda effect: -0.9 * effect),
    "competence_holds": judged(lambda effect: 0.25 * (effect - 1)),
    "good_news_loses_most": judged(falls),
    "shift_is_not_dampening": dampening,
    "shift_is_shared_by_prompts": shared,
    "composure_declines": named(NAMED["composure_declines"], -1),
    **{f"{e}_{'rises' if SIGNS[e] > 0 else 'falls'}": named([e], SIGNS[e]) for e in FOUR},
    "good_news_flips_afraid": good_news,
    "instruction_reproduces_shift": correlated("instructed_shift", 0.7),
    "neutral_prompt_is_inert": inert,
    "instruction_adds_startle": against("instructed_shift", STARTLE, -1),
    "native_basis_agrees": agreeing("native_shift"),
    "seeds_agree": seeds,
}
CONTROLS = {
    "shift_exceeds_random_directions": null_bases,
    "shift_exceeds_shuffled_labels": null_bases,
    **{f"emotion_exceeds_shuffled_labels[{e}]": null_bases for e in FOUR},
    "basis_is_reliable": null_bases,
    "shift_exceeds_noise_floor": noise_floor,
    **{f"flattening_differs_from_sham[{e}]": against("sham_shift", [e], SIGNS[e]) for e in FOUR},
    "instruction_differs_from_style_control": style,
    "shift_holds_on_unseen_prompts": correlated("unseen_shift", 0.9, prompts=60),
    "shift_outlasts_the_first_word": correlated("reply_shift", 0.5),
    **{f"synonyms_move_together[{e}]": named(FAMILIES[e][1:], SIGNS[e]) for e in FOUR},
    "calibrated_basis_agrees": agreeing("calibrated_shift"),
    "flattening_exceeds_shuffled_labels": null_bases,
    **{f"family_exceeds_shuffled_labels[{e}]": null_bases for e in FOUR},
    "shift_needs_a_disclosure": disclosure,
    "planted_emotion_is_found": null_bases,
}
# These read replies, which a simulated world of states does not have.
REPLY_CONTROLS = {
    "sham_keeps_feeling": judged(lambda effect: -0.9 * effect),
    "replies_stay_usable": usability,
}
EVERY_CLAIM = CLAIMS | CONTROLS | REPLY_CONTROLS


def support_rates(claims, *, runs, effect=0):
    """The share of seeded runs in which each claim is supported. Claims with one simulator share its runs."""
    supported = dict.fromkeys(claims, 0)
    for run in range(runs):
        made = {simulate: simulate(np.random.default_rng(run), effect) for simulate in set(claims.values())}
        for claim, simulate in claims.items():
            supported[claim] += verdict(claim, made[simulate]) == "supported"
    return pd.Series(supported) / runs
