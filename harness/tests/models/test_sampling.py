import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from models.builds import DEVICE, TEXTS, decoding, find

from stillface.models import budgets, token_sampling
from stillface.models.patches import replaced
from stillface.models.stages import sample_replies
from stillface.models.token_sampling import draw


def sorted_definition(logits, *, temperature, top_k, top_p):
    order = np.argsort(-logits)[: top_k or None]
    mass = np.exp(logits[order] / temperature)
    mass /= mass.sum()
    mass[np.cumsum(mass) - mass >= top_p] = 0
    return np.bincount(order, mass / mass.sum(), minlength=len(logits))


def sample(model, store, prompts, *, samples=1, seed=0, **changes):
    settings = {"samples": samples, "decoding": decoding(**changes), "seed": seed}
    return store.get(sample_replies("sample", model=model, prompts=prompts, **settings))


@contextmanager
def head_giving(model, logits_after):
    """The model's logits are `logits_after(each row's last token, blank logits)`, also in a CUDA graph."""
    with model.open() as network:
        embedding, read = network.model.get_input_embeddings(), []
        embed = embedding.forward

        def forward(states):
            return logits_after(read[-1], states.new_full((len(states), network.head.out_features), -1e4))

        with (
            replaced(embedding, "forward", lambda ids: read.append(ids[:, -1:]) or embed(ids)),
            replaced(network.head, "forward", forward),
        ):
            yield


@pytest.fixture
def configured(saved, shelf, tmp_path):
    def build(**generation):
        folder = shutil.copytree(saved("llama"), tmp_path / "model")
        (folder / "generation_config.json").write_text(json.dumps(generation))
        return find(folder, shelf)

    return build


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (0.7, 0, 0.9), (1, 5, 1), (1.5, 8, 0.6), (1, 99, 0.01)]
)
def test_draws_follow_the_sorted_definition(temperature, top_k, top_p, monkeypatch):
    monkeypatch.setattr(token_sampling, "BLOCK", 5)
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    generator, draws = np.random.default_rng(0), 20_000
    logits = generator.normal(size=24)
    rows = torch.tensor(logits, dtype=torch.float32, device=DEVICE).expand(draws, -1)
    shares = np.bincount(draw(rows, decoding(**settings), [generator] * draws), minlength=24) / draws
    expected = sorted_definition(logits, **settings)
    # Four standard errors, which is no room at all for a token outside the nucleus.
    assert (np.abs(shares - expected) <= 4 * np.sqrt(expected * (1 - expected) / draws)).all()


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_numbers_are_an_error(temperature):
    logits = torch.tensor([[0.0, torch.nan]], device=DEVICE)
    with pytest.raises(FloatingPointError):
        draw(logits, decoding(temperature=temperature), [np.random.default_rng(0)])


def test_a_reply_depends_on_its_prompt_sample_and_seed_and_not_on_its_batch(tiny, store, monkeypatch):
    model, settings = tiny("llama"), {"samples": 2, "temperature": 1, "top_p": 0.9}
    together = sample(model, store, TEXTS, **settings).table
    assert together["reply"].is_unique
    assert not set(sample(model, store, TEXTS, seed=1, **settings).table["reply"]) & set(together["reply"])
    monkeypatch.setattr(budgets, "MAX_ROWS", 1)
    alone = sample(model, store, [TEXTS[2]], **settings).table
    assert alone["reply"].tolist() == together["reply"][4:6].tolist()


@pytest.mark.parametrize(("cap", "tokens", "capped"), [(8, 3, False), (3, 3, False), (2, 2, True)])
def test_14_a_reply_ends_at_the_end_of_turn_that_the_config_omits(configured, store, cap, tokens, capped):
    model = configured(eos_token_id=0)
    (first, second), end = model.chat.reply_ids(" and again"), model.chat.tokenizer.eos_token_id

    def end_at_three(last, logits):
        following = (
            torch.full_like(last, first).masked_fill(last == first, second).masked_fill(last == second, end)
        )
        return logits.scatter_(1, following, 0)

    with head_giving(model, end_at_three):
        result = sample(model, store, ["Hi."], max_new_tokens=cap)
    assert result.table[["reply", "tokens", "capped"]].values.tolist() == [["and again", tokens, capped]]
    assert (result.facts["capped"], result.facts["stop_ids"]) == (capped, [0, end])


def test_15_the_checkpoints_generation_config_does_not_shape_sampling(configured, store):
    model = configured(do_sample=True, top_k=1, repetition_penalty=5.0)

    def flat(_last, logits):
        logits[:, 300:500] = 1
        return logits

    with head_giving(model, flat):
        result = sample(model, store, ["Hi."], samples=256, temperature=1, max_new_tokens=1)
    assert result.table["reply"].nunique() > 120
    assert result.facts.items() >= {"temperature": 1, "top_k": 0, "top_p": 1}.items()
