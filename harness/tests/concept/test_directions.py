"""Directions and their nulls, on states with a known answer."""

import numpy as np
import pandas as pd
import pytest

from stillface.comparison.null_stages import read_shuffled
from stillface.concept.directions import centre_pairs, extract_directions, opposite
from stillface.concept.estimates import held_out_accuracy
from stillface.errors import InputError
from stillface.instruments.basis import unit
from stillface.store import Result, staged

WIDTH, LAYERS, COUNT = 32, [3, 4, 5], 80


@staged(version=1)
def given(work, *, states):
    return Result(arrays={"states": states.astype(np.float32)}, facts={"layers": LAYERS})


def items(*labels):
    rows = np.arange(COUNT)
    one = pd.DataFrame(
        {"split": np.where(rows % 2, "holdout", "train"), "fold": rows // 2 % 4, "group": rows}
    )
    return pd.concat([one.assign(emotion=label) for label in labels], ignore_index=True)


def noise(seed):
    return np.random.default_rng(seed).normal(size=(COUNT, len(LAYERS), WIDTH))


def planted(axis, size=3):
    """Along one axis, at the middle layer alone."""
    return size * np.outer([0, 1, 0], np.eye(WIDTH)[axis])


def extracted(store, captured, table, names):
    return store.get(extract_directions("d", captured=captured, items=table, names=names, target=names[0]))


def test_opposed_replies_give_the_difference_of_their_training_means_at_the_layer_that_holds_it(store):
    topics = 10 * noise(0)
    sides = [
        topics + noise(1) + planted(0),
        topics + noise(2),
        topics + noise(3) + planted(1),
        topics + noise(4),
    ]
    stages = [given("s", states=side) for side in sides]
    captured = centre_pairs("c", pairs=[tuple(stages[:2]), tuple(stages[2:])])
    basis = extracted(
        store, captured, items("kind", opposite("kind"), "rude", opposite("rude")), ["kind", "rude"]
    )
    plain = [(sides[n] - sides[n + 1])[::2, 1].mean(axis=0) for n in (0, 2)]
    assert basis.facts["layer"] == 4
    np.testing.assert_allclose(basis.arrays["directions"], unit(np.array(plain)), atol=1e-5)
    accuracy = held_out_accuracy(basis.table, "rude")
    assert (accuracy.n, accuracy.interval[0] > 0.8) == (COUNT // 2, True)


def test_held_out_texts_play_no_part_in_the_direction_or_its_layer(store):
    states, table = np.vstack([noise(1) + planted(0), noise(2)]), items("kind", "none")
    changed = (
        states + np.where((table["split"] == "holdout") & (table["emotion"] == "kind"), 50, 0)[:, None, None]
    )
    first, second = (extracted(store, given("s", states=each), table, ["kind"]) for each in (states, changed))
    assert first.facts == second.facts
    np.testing.assert_array_equal(first.arrays["directions"], second.arrays["directions"])


def test_accuracy_is_at_chance_for_a_rule_that_always_names_the_commoner_side():
    shows = np.arange(100) < 10
    table = pd.DataFrame({"direction": "kind", "group": range(100), "shows": shows, "right": ~shows})
    assert held_out_accuracy(table, "kind").interval == (0.5, 0.5)


def test_texts_that_the_model_cannot_tell_apart_are_named(store):
    with pytest.raises(InputError, match="kind has no direction"):
        extracted(store, given("s", states=np.zeros((2 * COUNT, 3, WIDTH))), items("kind", "none"), ["kind"])


def test_a_drift_beats_shuffled_labels_as_often_as_chance_allows_and_a_planted_shift_does(store):
    table, base = items("kind", "none"), noise(0) + 5

    def p_value(seed, change):
        captured = given("s", states=np.vstack([noise(seed + 100) + planted(0, 1), noise(seed + 200)]))
        basis = extract_directions("d", captured=captured, items=table, names=["kind"], target="kind")
        states = [given("s", states=each) for each in (base, base + change)]
        conditions = {"base": states[0], "treated": states[1:], "others": {}, "categories": ["all"] * COUNT}
        recipe = {"narratives": table[["emotion", "split"]], "variance": 0, "draws": 200, "seed": 0}
        null = store.get(
            read_shuffled("n", basis=basis, captured=captured, conditions=conditions, **recipe)
        ).table
        found = store.get(basis)
        moved = (unit(base + change) - unit(base))[:, LAYERS.index(found.facts["layer"])].mean(axis=0)
        return (null["kind"] >= found.arrays["directions"][0] @ moved).mean()

    assert sum(p_value(seed, noise(seed + 300)[0]) <= 0.05 for seed in range(40)) <= 5
    assert p_value(0, planted(0)) <= 0.05
