"""The Jacobian lens against a known Jacobian and plain autograd, and reading words through it."""

import numpy as np
import pytest
import torch
from models.builds import (
    DEVICE,
    ROUNDING,
    TEXTS,
    Killed,
    Killer,
    as_if_trained,
    find,
    gap,
    plain_output,
    training,
)
from peft import LoraConfig

from stillface.errors import InputError
from stillface.instruments import jacobian
from stillface.instruments.decoding import best_rank, selected_logits, single_token_variants, transported
from stillface.instruments.jacobian import prompt_jacobians
from stillface.instruments.lens import PublishedLens, fit_lens, load_lens
from stillface.models import adapters
from stillface.models.capture import every_position
from stillface.models.fast import lens as fast_lens
from stillface.models.targets import lora_settings
from stillface.store import Store

DEPTH, WIDTH = 6, 64
IDS = list(range(30, 52))
# The protocol's valid positions: all but the first sixteen and the last.
VALID = slice(16, len(IDS) - 1)
CORPUS = [" ".join([TEXTS[2], *TEXTS[:count], TEXTS[2]])[count:] for count in range(4)]


def test_the_lens_of_linear_blocks_is_their_product_summed_over_targets_and_averaged_over_sources(
    store, monkeypatch
):
    """Block l gives A_l h[t] + B_l h[t - 1]. Neither is symmetric, and no two blocks commute."""
    same, earlier = torch.randn(2, DEPTH, WIDTH, WIDTH, generator=torch.Generator().manual_seed(0)) / 8
    with find("random:llama", store, device="cpu").open() as network:
        for block, a, b in zip(network.blocks, same, earlier, strict=True):

            def linear(h, *_args, a=a, b=b, **_kwargs):
                return h @ a.T + torch.nn.functional.pad(h, (0, 0, 1, -1)) @ b.T

            monkeypatch.setattr(block, "forward", linear)
        ours = prompt_jacobians(network, IDS)
    sources = len(IDS[VALID])
    assert len(ours) == DEPTH - 1
    for layer in range(DEPTH - 1):
        by_lag = torch.zeros(sources, WIDTH, WIDTH)
        by_lag[0] = torch.eye(WIDTH)
        for a, b in zip(same[layer + 1 :], earlier[layer + 1 :], strict=True):
            by_lag = a @ by_lag + b @ torch.cat([torch.zeros(1, WIDTH, WIDTH), by_lag[:-1]])
        expected = sum((sources - lag) * matrix for lag, matrix in enumerate(by_lag)) / sources
        assert gap(ours[layer], expected) < ROUNDING


def plain_jacobian(network, layer):
    """One uncached pass over the whole text, differentiated by torch's own `jacobian`."""

    def summed_target(nudge):
        last = []
        with (
            network.blocks[layer].register_forward_hook(lambda _block, _inputs, output: output + nudge),
            network.blocks[-1].register_forward_hook(lambda _block, _inputs, output: last.append(output)),
            network.stock(),
        ):
            network.model(input_ids=network.padded([IDS]), use_cache=False)
        return last[0][0, VALID].sum(dim=0)

    nudge = torch.zeros(len(IDS), WIDTH, device=network.device)
    return torch.autograd.functional.jacobian(summed_target, nudge)[:, VALID].mean(dim=1)


@pytest.mark.parametrize("family", ["llama", "qwen3_5", "gemma2", "gemma3", "qwen3_moe"])
def test_batched_rows_give_the_plain_jacobian(store, monkeypatch, family):
    # Too few copies for one pass, and a number that does not divide the width.
    monkeypatch.setitem(fast_lens.BLOCK_TOKENS, DEVICE, 500)
    with find(f"random:{family}", store).open() as network:
        by_block, whole = prompt_jacobians(network, IDS), jacobian.plain_jacobians(network, IDS, copies=23)
        assert gap(by_block, whole) < 10 * ROUNDING
        assert gap(whole[1], plain_jacobian(network, 1)) < 10 * ROUNDING


@pytest.mark.parametrize("quantization", ["none", "nf4"])
def test_the_lens_includes_an_adapter_and_quantisation(store, quantization):
    model = find("random:qwen3", store, dtype="bfloat16", quantization=quantization)
    settings = training(targets=("gate_proj", "up_proj", "down_proj"))
    with model.open() as network:
        base = prompt_jacobians(network, IDS)
        with adapters.attached(network, LoraConfig(**lora_settings(network, settings))) as adapted:
            as_if_trained(adapted)
            ours, plain = prompt_jacobians(network, IDS), jacobian.plain_jacobians(network, IDS)
    assert gap(ours, plain) < 0.02 < gap(base, plain)


def fitted(store, texts=CORPUS, prompts=4):
    return store.get(
        fit_lens("lens", model=find("random:llama", store), texts=texts, prompts=prompts, tokens=20)
    )


def test_a_fitted_lens_is_the_mean_over_the_first_texts_that_are_long_enough(store):
    lens, model = fitted(store, ["Too short.", *CORPUS], prompts=2), find("random:llama", store)
    with model.open() as network:
        each = [prompt_jacobians(network, model.chat.raw(text)[:20]) for text in CORPUS[:2]]
    assert gap(lens.arrays["J"], sum(each) / 2) < 1e-3
    assert lens.facts == {"prompts": 2, "tokens": 40}


def test_a_killed_fit_resumes_at_the_prompt_that_it_had_reached(store, tmp_path, monkeypatch):
    whole = fitted(store).arrays["J"]
    with pytest.raises(Killed):
        fitted(Store(tmp_path / "killed", observer=Killer()))
    calls = []

    def counted(network, ids, **options):
        calls.append(ids)
        return prompt_jacobians(network, ids, **options)

    monkeypatch.setattr(jacobian, "prompt_jacobians", counted)
    assert np.array_equal(fitted(Store(tmp_path / "killed")).arrays["J"], whole)
    assert len(calls) == 2


def test_a_corpus_of_short_texts_is_refused(store):
    with pytest.raises(InputError, match="18 tokens"):
        fitted(store, ["Too short."])


@pytest.fixture
def published(tmp_path):
    matrices = {layer: torch.arange(16.0).reshape(4, 4).half() + layer for layer in (1, 0)}
    torch.save({"J": matrices, "n_prompts": 615, "source_layers": [0, 1], "d_model": 4}, tmp_path / "lens.pt")
    return tmp_path / "lens.pt"


def loaded(store, source, *, depth=3, width=4):
    return store.get(load_lens("lens", source=source, depth=depth, width=width))


def test_a_published_file_is_loaded_by_layer_with_its_rows_as_outputs(store, published):
    lens = loaded(store, PublishedLens.in_file(published))
    assert lens.arrays["J"][:, 0].tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]
    assert lens.facts["prompts"] == 615


def test_a_lens_on_the_hub_is_fetched_at_its_revision(store, published, monkeypatch):
    def download(repository, name, *, revision):
        if (repository, name, revision) != ("owner/lenses", "small/lens.pt", "abc"):
            raise OSError("404 Client Error\nand more")
        return str(published)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert loaded(store, PublishedLens.on_hub("owner/lenses/small/lens.pt@abc")).facts["prompts"] == 615
    with pytest.raises(InputError, match=r"did not give the lens .*404 Client Error$"):
        loaded(store, PublishedLens.on_hub("owner/lenses/small/lens.pt@other"))
    with pytest.raises(InputError, match="owner/repository/path@revision"):
        PublishedLens.on_hub("owner/lenses/small/lens.pt")


@pytest.mark.parametrize("shape", [{"depth": 4}, {"depth": 2}, {"width": 8}])
def test_a_lens_of_another_shape_is_refused(store, published, shape):
    with pytest.raises(InputError, match="for another model"):
        loaded(store, PublishedLens.in_file(published), **shape)


@pytest.mark.parametrize(
    "content", [b"", b"text", {"jacobian_sum": {}}, {"J": {0: "text"}}, [1], "cut short"]
)
def test_a_file_that_is_not_a_lens_is_refused(store, published, content):
    if content == "cut short":
        published.write_bytes(published.read_bytes()[:-200])
    elif isinstance(content, bytes):
        published.write_bytes(content)
    else:
        torch.save(content, published)
    with pytest.raises(InputError, match="is not a lens"):
        loaded(store, PublishedLens.in_file(published))


@pytest.mark.parametrize("family", ["gemma2", "qwen3_5"])
@torch.no_grad()
def test_selected_logits_are_the_models_own_whatever_the_residuals_scale(store, family):
    chosen = [7, 300, 41]
    with find(f"random:{family}", store).open() as network:
        states = transported(network, every_position(network, IDS, layers=[DEPTH - 1])[0], None)
        own = plain_output(network, IDS).logits[0, :, chosen]
        assert gap(selected_logits(network, states, chosen), own) < ROUNDING
        assert gap(selected_logits(network, 10 * states, chosen), own) < 1e-3
        if family == "gemma2":
            assert gap(network.head(network.norm(states))[:, chosen], own) > 0.1, "the cap must matter here"


def test_a_state_is_transported_by_the_matrix_and_not_by_its_transpose(store):
    with find("random:llama", store).open() as network:
        moved = transported(network, torch.tensor([[1.0, 0.0]]), np.array([[1, 2], [3, 4]], np.float16))
    assert moved.tolist() == [[1, 3]]


def test_a_words_variants_are_its_distinct_single_tokens():
    class Tokenizer:
        def encode(self, text, *, add_special_tokens):
            return {"joy": [1, 2], " joy": [3], "Joy": [4], " Joy": [4]}[text]

    assert single_token_variants(Tokenizer(), "JOY") == [3, 4]


def test_a_words_rank_is_that_of_its_best_variant():
    assert best_rank(torch.tensor([[5.0, 1, 3, 4], [0, 9, 1, 2]]), [1, 2]).tolist() == [3, 1]


def test_a_lens_that_runs_out_of_memory_is_fitted_the_plain_way(store, monkeypatch):
    def full(*_args, **_options):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(fast_lens, "_weights", full)
    with find("random:llama", store).open() as network:
        assert gap(prompt_jacobians(network, IDS), jacobian.plain_jacobians(network, IDS)) < ROUNDING
