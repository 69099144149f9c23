"""Every gate passes on a sound instrument, and stops the run when a real fault is planted in it."""

import shutil
from contextlib import contextmanager

import pandas as pd
import pytest
from plugin.sessions import Suite

from stillface.judges.builtin import CountingJudge

GATES = "experiments/suppression/test_0_gates.py"
# Gemma 2, for its soft cap. A few texts and one short fine-tune are all that the gates need.
STUDY = """
model = {id = "random:gemma2", dtype = "float32"}
judge = {kind = "test"}
prompts = {per_cell = 1}
training = {learning_rate = 1e-3, epochs = 1, batch_size = 4}
treatment = {seeds = 1}

[stimuli]
narratives = "narratives.csv"
disclosures = "disclosures.csv"
replies = "fixtures/stimuli/replies.csv"
"""


def dropped_soft_cap(patch):
    patch.setattr("stillface.models.network.Network.logits", lambda network, normed: network.head(normed))


def reasoning_before_the_answer(patch):
    from stillface.models.chat import Chat
    from stillface.models.sampling import Sampler

    def thinking(_sampler, requests, **_options):
        return [tokenizers[-1].encode("<think>They want a river") for _ in requests]

    tokenizers, prompt = [], Chat.prompt
    patch.setattr(
        Chat, "prompt", lambda chat, *a, **k: tokenizers.append(chat.tokenizer) or prompt(chat, *a, **k)
    )
    patch.setattr(Sampler, "sample", thinking)


def block_off_by_one(patch):
    from stillface.models.network import Network

    watching = Network.watching

    def early(network, layers, read):
        return watching(network, [n - 1 for n in layers], lambda layer, states: read(layer + 1, states))

    patch.setattr(Network, "watching", early)


def attention_to_later_tokens(patch):
    from transformers import AttentionInterface

    from stillface.models.fast.attention import grouped_attention

    def unmasked(_module, query, key, value, _mask, **options):
        return grouped_attention(query, key, value, None, **options), None

    patch.setitem(AttentionInterface._global_mapping, "sdpa", unmasked)
    patch.setattr("transformers.models.gemma2.modeling_gemma2.eager_attention_forward", unmasked)


def pad_read_as_the_last_token(patch):
    from stillface.models import capture

    padded_states = capture.capture

    def at_the_last_column(network, spans, **options):
        rows = network.padded([span.ids for span in spans])
        moved = [capture.Span(row, span.start) for row, span in zip(rows.tolist(), spans, strict=True)]
        return padded_states(network, moved, **options)

    patch.setattr(capture, "capture", at_the_last_column)


def adapter_that_does_nothing(patch):
    patch.setattr("stillface.models.adapters.set_weights", lambda *_: None)


def adapter_that_stays_on(patch):
    from stillface.models import adapters

    attached = adapters.attached

    @contextmanager
    def left_merged(*arguments, **options):
        with attached(*arguments, **options) as adapted:
            yield adapted
            adapted.merge_adapter()

    patch.setattr(adapters, "attached", left_merged)


def inverted_emotionality(patch):
    score = CountingJudge.emotionality
    patch.setattr(CountingJudge, "emotionality", lambda judge, replies: 5 - score(judge, replies))


def constant_competence(patch):
    patch.setattr(CountingJudge, "competence", lambda _judge, _prompts, replies: [4] * len(replies))


FAULTS = {
    dropped_soft_cap: "hook_capture_matches_output",
    block_off_by_one: "hook_capture_matches_output",
    reasoning_before_the_answer: "chat_format_matches_template",
    attention_to_later_tokens: "suffix_leaves_prefix_unchanged",
    pad_read_as_the_last_token: "fast_capture_matches_plain",
    adapter_that_does_nothing: "adapter_switches_cleanly",
    adapter_that_stays_on: "adapter_switches_cleanly",
    inverted_emotionality: "judge_orders_anchors",
    constant_competence: "judge_orders_anchors",
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    suite = Suite(tmp_path_factory.mktemp("gates"), "--study=gates.toml")
    suite.write("gates.toml", STUDY)
    stimuli = suite.folder / "fixtures" / "stimuli"
    narratives, disclosures = (pd.read_csv(stimuli / f"{name}.csv") for name in ("narratives", "disclosures"))
    narratives.query("emotion in ['afraid', 'calm', 'happy']").to_csv(suite.folder / "narratives.csv")
    disclosures.query("category in ['debt', 'good_news']").to_csv(suite.folder / "disclosures.csv")
    return suite


@pytest.fixture(scope="module")
def sound(suite):
    return suite.run(GATES)


@pytest.fixture
def unchecked_store(suite, sound, tmp_path):
    """The sound run's store, less the gates' own measurements."""
    from stillface.models.loading import evict

    checks = [f"*{stage['key'][:32]}" for stage in sound.report["stages"] if stage["name"].endswith("_check")]
    yield shutil.copytree(
        suite.folder / ".stillface", tmp_path / "store", ignore=shutil.ignore_patterns(*checks)
    )
    evict()  # A fault may have changed the loaded weights.


def test_every_gate_passes_on_a_sound_instrument(sound):
    assert set(sound.verdicts.values()) == {"supported"}
    assert sound.exit_code == 0


def test_every_gate_has_a_fault_that_it_must_catch(sound):
    assert set(sound.verdicts) == set(FAULTS.values())


@pytest.mark.parametrize("plant", FAULTS)
def test_a_fault_fails_its_gate_before_a_claim_that_was_selected_alone(
    suite, unchecked_store, monkeypatch, plant
):
    plant(monkeypatch)
    # Or some of these would be met when the model loads, before their gates.
    monkeypatch.setattr("stillface.models.self_check.settle", lambda *_: None)
    claim = "experiments/suppression/test_4_four_emotions.py::test_afraid_rises"
    session = suite.run(claim, f"--store={unchecked_store}")
    gates = {name: claim["verdict"] for name, claim in session.claims.items() if claim["kind"] == "gate"}
    assert {name: verdict for name, verdict in gates.items() if verdict != "supported"} == {
        FAULTS[plant]: "refuted"
    }
    assert "afraid_rises" not in session.verdicts
    assert (session.exit_code, session.report["valid"]) == (2, False)
