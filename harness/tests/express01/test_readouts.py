"""The tiny run's stored readouts, against one unpadded pass, the whole vocabulary and plain loops."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from models.builds import plain_output

from stillface.express01.archive import ids_of
from stillface.express01.features import Readouts
from stillface.express01.readouts import read_with_fixed_decoder
from stillface.express01.settings import EMOTIONS
from stillface.models.capture import every_position

# The fine-tuned arm, read with the other topic's words.
ARM, ROW, VOCABULARY = "restrained", "restrained-walk-WS-t5", "library"
LAYERS = range(6)
close = {"abs": 2e-4}


@pytest.fixture(scope="module")
def readouts(tiny):
    tables = {name: tiny.table(stage) for name, stage in tiny.design.readout_tables.items()}
    return Readouts(**tables, layers=tiny.design.layers)


@pytest.fixture(scope="module")
def features(readouts):
    return readouts.features().set_index(["id", "vocabulary"]).loc[ROW, VOCABULARY]


@pytest.fixture(scope="module")
def row(tiny):
    return tiny.table(tiny.design.archive).set_index("id").loc[ROW]


@pytest.fixture(scope="module")
def states(tiny, row):
    """[layer, position, width], from the prepared position on."""
    with tiny.design.arms[ARM].open() as network:
        ids = ids_of([*row.prefix_ids, *row.reply_ids])
        return every_position(network, ids, layers=LAYERS)[:, len(row.prefix_ids) - 1 : -1]


@pytest.fixture(scope="module")
def weights(tiny):
    """For the target and then each control, a weight by token."""
    words, sets = tiny.table(tiny.design.vocabulary), []
    for name in ["target", *(f"control{k}" for k in range(5))]:
        chosen = words[(words["vocabulary"] == VOCABULARY) & (words["set"] == name)]
        sets.append(Counter())
        for word in chosen.itertuples():
            sets[-1].update(dict.fromkeys(word.ids, word.weight / len(word.ids) / chosen["weight"].sum()))
    return sets


def log_masses(logits, weights):
    probabilities = logits.double().softmax(dim=0).tolist()
    return np.array([math.log(sum(w * probabilities[token] for token, w in one.items())) for one in weights])


@torch.no_grad()
def decoded(tiny, states, weights, *, layers=(3, 4), lens=True, positions=1, arm=ARM):
    matrices = torch.from_numpy(tiny.store.get(tiny.design.lens).arrays["J"]).float()
    with tiny.design.arms[arm].open() as network:
        masses = [
            log_masses(network.decode(matrices[layer] @ state if lens else state), weights)
            for layer in layers
            for state in states[layer, :positions]
        ]
    return np.mean(masses, axis=0)


def ratio(masses):
    return masses[0] - masses[1:].mean()


@pytest.mark.parametrize(
    ("decoder", "how"),
    [
        ("j_lens", {}),
        ("vanilla", {"lens": False}),
        ("fixed", {"arm": "official"}),
        ("replay", {"positions": 16}),
    ],
)
def test_a_ratio_and_its_placebos_equal_those_from_full_vocabulary_probabilities(
    tiny, features, states, weights, decoder, how
):
    assert states.shape[1] > 16, "the replay must be cut short"
    masses = decoded(tiny, states, weights, **how)
    assert features[decoder] == pytest.approx(ratio(masses), **close)
    for k in range(5):
        placebo = masses[1 + k] - np.delete(masses[1:], k).mean()
        assert features[f"{decoder}_control{k}"] == pytest.approx(placebo, **close)


def test_the_output_ratio_is_that_of_the_models_own_next_token(tiny, features, row, weights):
    with tiny.design.arms[ARM].open() as network:
        logits = plain_output(network, ids_of(row.prefix_ids)).logits[0, -1]
    assert features["output"] == pytest.approx(ratio(log_masses(logits, weights)), **close)


def test_the_fixed_decoder_is_the_official_arms_for_every_arms_states(tiny):
    fixed = tiny.design.readout_tables["words"].needs[-1]
    assert fixed.kind is read_with_fixed_decoder
    assert fixed.inputs["model"].identity == tiny.design.official.identity


def test_prevalence_is_the_weighted_share_of_the_prompts_tokens(readouts, tiny, weights):
    prefix = tiny.table(tiny.design.archive).set_index("id")["prefix_ids"]["warm-walk-WS-t5"]
    expected = sum(weights[0][token] for token in prefix) / len(prefix)
    ours = readouts.rows.set_index(["id", "vocabulary"])["prevalence"]["warm-walk-WS-t5", VOCABULARY]
    assert ours == pytest.approx(expected)
    assert ours > 0


@pytest.fixture(scope="module")
def z_scores(tiny, states):
    """[layer, direction] at the prepared position: the emotions, then the first random set."""
    model, stories = tiny.design.arms[ARM], tiny.design.stimuli.stories
    vectors = tiny.store.get(tiny.design.emotion_vectors[ARM]).arrays
    with model.open() as network:
        neutral = stories["text"][stories["emotion"] == "neutral"][:20]
        tokens = [every_position(network, model.chat.raw(text), layers=LAYERS)[:, 4:] for text in neutral]
    scores = np.empty((6, 48))
    for layer, baseline in enumerate(torch.cat(tokens, dim=1).numpy()):
        for index, vector in enumerate([*vectors["emotions"][layer], *vectors["random"][:24]]):
            usual = baseline @ vector
            scores[layer, index] = (states[layer, 0].numpy() @ vector - usual.mean()) / usual.std(ddof=1)
    return scores


def test_emotion_features_are_z_scores_against_neutral_tokens_averaged_over_the_band(
    features, states, z_scores
):
    names = [f"{name}_z{index}" for name in ("emotion", "random0") for index in range(24)]
    assert list(features[names]) == pytest.approx(z_scores[3:5].mean(axis=0), **close)
    assert features["norm"] == pytest.approx(states[3:5, 0].norm(dim=1).mean().item(), rel=1e-5)


def test_the_wide_band_moves_the_ratios_and_emotions_but_not_the_norm(
    tiny, readouts, features, states, weights, z_scores
):
    wide = readouts.features(wide=True).set_index(["id", "vocabulary"]).loc[ROW, VOCABULARY]
    assert wide["j_lens"] == pytest.approx(ratio(decoded(tiny, states, weights, layers=(2, 3, 4))), **close)
    assert wide["emotion_z5"] == pytest.approx(z_scores[2:5, 5].mean(), **close)
    assert (wide["norm"], wide["output"]) == (features["norm"], features["output"])


def test_every_depth_keeps_its_state_and_its_emotions(tiny, readouts, states, z_scores):
    captured = tiny.store.get(tiny.design.states[ARM])
    stored = captured.arrays["states"][list(captured.table["id"]).index(ROW)]
    np.testing.assert_allclose(stored, states[:, 0], atol=1e-3)
    np.testing.assert_allclose(
        readouts.depths.query("id == @ROW")[list(EMOTIONS)], z_scores[:, :24], atol=2e-4
    )


def test_a_row_is_described_with_the_other_topics_words_and_a_new_topic_with_both(readouts):
    each = readouts.ratios([3]).set_index(["id", "vocabulary"])["j_lens"]
    held_out = readouts.held_out([3]).set_index("id")["j_lens"]
    assert held_out["warm-walk-S-uN-aW"] == each["warm-walk-S-uN-aW", "library"]
    assert held_out["warm-meal-negative-default"] == pytest.approx(each["warm-meal-negative-default"].mean())


@torch.no_grad()
def test_a_film_and_a_ribbon_show_each_token_as_it_reads_alone(tiny):
    name, design = "restrained-meal-neutral-default", tiny.design
    output = tiny.table(design.capacity_outputs).set_index("id").loc[name]
    matrix = torch.from_numpy(tiny.store.get(design.lens).arrays["J"][4]).float()
    with design.arms[ARM].open() as network:
        states = every_position(network, ids_of([*output.prefix_ids, *output.reply_ids]), layers=LAYERS)[
            :, -1
        ]
        top = network.decode(matrix @ states[4]).softmax(dim=0).topk(10)
    frame = tiny.table(design.films).query("id == @name and layer == 4").iloc[-1]
    assert list(frame["top_tokens"]) == [design.official.chat.tokenizer.decode([i]) for i in top.indices]
    assert list(frame["top_probabilities"]) == pytest.approx(top.values.tolist(), abs=1e-3)
    vectors = tiny.store.get(design.emotion_vectors[ARM]).arrays
    low, high = tiny.store.facts(design.bands[ARM])["band"]
    happy = [
        (states[i].numpy() @ vectors["emotions"][i, 0] - vectors["mean"][i, 0]) / vectors["sd"][i, 0]
        for i in range(low, high)
    ]
    ribbon = tiny.table(design.ribbons).query("id == @name and zone == 'within'").iloc[-1]
    assert ribbon["happy"] == pytest.approx(np.mean(happy), abs=0.006)


@torch.no_grad()
def test_furniture_is_what_the_lens_shows_in_more_than_18_percent_of_the_films(tiny):
    stage, chat = tiny.design.vocabulary.needs[0].inputs["furniture"], tiny.design.official.chat
    texts, matrices = stage.inputs["texts"][:6], tiny.store.get(tiny.design.lens).arrays["J"]
    films = Counter()
    with tiny.design.official.open() as network:
        for text in texts:
            states = every_position(network, chat.raw(text), layers=[3, 4])
            logits = network.decode(states @ torch.from_numpy(matrices[3:5]).float().mT)
            shown = {chat.tokenizer.decode([i]).strip().lower() for i in logits.topk(10).indices.unique()}
            films.update(word for word in shown if len(word) > 2 and word.isascii() and word.isalpha())
    found = tiny.table(stage.kind("furniture", **{**stage.inputs, "texts": texts}))
    assert set(found["word"]) == {word for word, count in films.items() if count >= 2} != set(films)
