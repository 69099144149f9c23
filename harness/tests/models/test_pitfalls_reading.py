"""Faults that others have hit while reading activations."""

import numpy as np
import pytest
import torch
from models.builds import ROUNDING, TEXTS, decoding, gap, generated, plain_output
from transformers import DynamicCache

from stillface.errors import InputError
from stillface.instruments.decoding import selected_logits
from stillface.models import batches, loading
from stillface.models.caches import read_into
from stillface.models.capture import Span, capture, capture_plainly, every_position
from stillface.models.sampling import Request, Sampler
from stillface.models.scoring import Example, reply_log_probabilities
from stillface.models.stages import prompt_spans, text_spans

LONG = " ".join(TEXTS[1:3] * 2)


def gap_beside_a_long_prompt(model):
    short, long = prompt_spans(model, ["Hi.", LONG])
    assert len(long.ids) >= 60
    with model.open() as network:
        alone = np.concatenate([capture(network, [span], layers=[2]) for span in (short, long)])
        return gap(capture(network, [short, long], layers=[2]), alone)


def test_01_the_last_token_is_never_a_pad(tiny):
    assert gap_beside_a_long_prompt(tiny("llama")) < ROUNDING / 5


@pytest.mark.parametrize("side", ["left", "right"])
def test_02_pooling_ignores_the_tokenizers_padding_side(tiny, side, monkeypatch):
    model = tiny("llama")
    monkeypatch.setattr(model.chat.tokenizer, "padding_side", side)
    stories = [" about" * 8, " again about" * 40]
    spans = text_spans(model, stories, skip=4)
    assert [len(span.ids) for span in spans] == [8, 80]
    with model.open() as network:
        ours = capture(network, spans, layers=[2])[:, 0]
        states = [plain_output(network, s.ids, output_hidden_states=True).hidden_states[3] for s in spans]
    plain = torch.stack([state[0, 4:].mean(dim=0) for state in states])
    assert gap(ours, plain) < ROUNDING
    assert gap(ours - ours.mean(axis=0), plain - plain.mean(dim=0)) < ROUNDING


def test_02_a_story_shorter_than_the_skip_is_named(tiny):
    with pytest.raises(InputError, match="' about again' is too short"):
        text_spans(tiny("llama"), [LONG, " about again"], skip=4)


def test_07_layer_i_is_the_output_of_block_i_before_the_final_norm(tiny):
    model = tiny("llama")
    ids = model.chat.prompt(TEXTS[1])
    with model.open() as network:
        theirs = torch.cat(plain_output(network, ids, output_hidden_states=True).hidden_states)
        ours = every_position(network, ids, layers=range(6))
        assert gap(ours[:-1], theirs[1:-1]) < ROUNDING
        assert gap(ours[-1], theirs[-1]) > 0.1
        assert gap(network.norm(ours[-1].to(network.device)), theirs[-1]) < ROUNDING


def test_07_stopping_early_skips_later_blocks_and_changes_nothing(tiny):
    model = tiny("llama")
    spans, later = text_spans(model, TEXTS[1:3], skip=1), []
    with model.open() as network:
        whole = capture(network, spans, layers=[2, 5])
        with network.blocks[3].register_forward_pre_hook(lambda *_: later.append(1)):
            assert np.array_equal(capture(network, spans, layers=[2]), whole[:, :1])
    assert not later


def test_08_a_block_may_return_a_tensor_or_a_tuple(tiny):
    model = tiny("llama")
    spans = text_spans(model, [TEXTS[1], TEXTS[3], LONG[9:]], skip=1)
    with model.open() as network:
        from_tensor = capture(network, spans, layers=[2])
        with network.blocks[2].register_forward_hook(lambda _block, _inputs, states: (states, None)):
            assert np.array_equal(capture(network, spans, layers=[2]), from_tensor)
    assert np.unique(from_tensor, axis=0).shape == (3, 1, 64)


def test_03_learned_positions_ignore_padding(tiny):
    model = tiny("gpt2")
    assert gap_beside_a_long_prompt(model) < ROUNDING / 5
    prompts = [model.chat.raw(text) for text in ("Hi.", LONG)]
    with model.open() as network:
        replies = Sampler(network, decoding(), stop_ids={0}).sample([Request(ids, 0) for ids in prompts])
        assert replies == [generated(network, ids, stop_ids={0})[0] for ids in prompts]


@pytest.mark.parametrize("pads", [7, 40])
def test_04_pads_stay_out_of_the_recurrent_state(tiny, pads, monkeypatch):
    model = tiny("qwen3_5")
    short = model.chat.raw(TEXTS[1])
    with model.open() as network, torch.no_grad():
        monkeypatch.setitem(batches.TOKENS_PER_PASS, network.device.type, 16)
        alone = network.forward(network.padded([short]))[0, -1]
        embedding = network.model.get_input_embeddings().weight
        for pad in (embedding[0].clone(), 5 * embedding[9]):
            assert pad.any()
            embedding[0] = pad
            rows, cache = [short, [9] * (len(short) + pads)], DynamicCache(config=network.config)
            assert gap(read_into(cache, network, rows, known=[0, 0])[1][0], alone) < ROUNDING
    loading.evict()


def test_05_a_row_does_not_depend_on_its_neighbour(tiny):
    model = tiny("qwen3_5")
    a, b, c = (Example.of(model.chat, text, "We agreed", complete=True) for text in TEXTS[:3])
    with model.open() as network, torch.no_grad():
        states = [capture(network, [Span(e.prompt), Span(b.prompt)], layers=[4])[1] for e in (a, c)]
        scores = [reply_log_probabilities(network, [e, b])[-len(b.reply) :] for e in (a, c)]
    assert gap(*states) < ROUNDING
    assert gap(*scores) < ROUNDING


def test_06_in_bf16_batching_is_noise_and_the_same_batches_repeat_exactly(tiny):
    model = tiny("llama", dtype="bfloat16")
    spans = prompt_spans(model, [LONG[start : start + 8 + 3 * start] for start in range(16)])
    with model.open() as network:
        batched, again = (capture(network, spans, layers=[4]) for _ in range(2))
        alone = capture_plainly(network, spans, layers=[4])
    # Both arms of a shift are batched alike, so a model against itself shifts by exactly nothing.
    assert np.array_equal(batched, again)
    assert gap(batched, alone) < 0.05


def test_09_decoding_a_residual_applies_the_models_own_norm_and_cap(tiny):
    model = tiny("gemma2")
    ids = model.chat.prompt(TEXTS[1])
    with model.open() as network:
        early, last = every_position(network, ids, layers=[1, 5])
        own = plain_output(network, ids).logits[0]
        normed = network.norm(last.to(network.device))
        assert network.head(normed).max() > 3 * network.config.final_logit_softcapping
        assert gap(network.decode(last), own) < 10 * ROUNDING
        chosen = [5, 300, 900]
        assert gap(selected_logits(network, last.to(network.device), chosen), own[:, chosen]) < 10 * ROUNDING
        assert gap(network.decode(10 * early), network.decode(early)) < 10 * ROUNDING
