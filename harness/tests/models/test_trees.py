"""Texts that are laid end to end stay apart, in a model that keeps a recurrent state too."""

import sys
from importlib.util import find_spec
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from models.builds import DEVICE, ROUNDING, gap
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

from stillface.models.capture import Span, capture, capture_plainly
from stillface.models.fast import kernels, recurrence, trees

# One text is shorter than the convolution, and one is longer than a chunk of the recurrence.
TEXTS = [list(range(start, start + length)) for start, length in ((10, 9), (30, 2), (40, 70), (120, 1))]


def one_text_at_a_time(*inputs, g, beta, cu_seqlens, **options):
    texts = [slice(*bounds) for bounds in pairwise(cu_seqlens.tolist())]
    outputs = [
        torch_chunk_gated_delta_rule(
            *(x[:, text] for x in inputs), g=g[:, text], beta=beta[:, text], **options
        )[0]
        for text in texts
    ]
    return torch.cat(outputs, dim=1), None


@pytest.fixture(autouse=True)
def always_trees(monkeypatch):
    """Without a GPU and its library, the same swaps are made with plain functions."""
    monkeypatch.setattr(trees, "BRANCH_TOKENS", -1)
    if DEVICE != "cuda" or not find_spec("fla"):
        library = SimpleNamespace(chunk_gated_delta_rule=one_text_at_a_time)
        monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", library)
        monkeypatch.setattr(kernels, "find_spec", lambda _: library)
        monkeypatch.setattr(kernels, "compiles", lambda _: True)
        for module in (kernels, recurrence):
            monkeypatch.setattr(module, "compiled", lambda function: function)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("family", ["llama", "qwen3_5", "qwen3_5_wrapped"])
def test_texts_end_to_end_equal_plain_capture_and_see_no_neighbour(tiny, family, dtype):
    spans, read = [Span(ids[:end]) for ids in TEXTS for end in (1, 2, 3, None)], []
    others = [Span([token + 1 for token in TEXTS[0]]), *spans[4:]]
    with tiny(family, dtype=dtype).open() as network:
        embedding = network.model.get_input_embeddings()
        with embedding.register_forward_pre_hook(lambda _, ids: read.append(ids[0].shape)):
            ours, beside_another = (capture(network, each, layers=[0, 4]) for each in (spans, others))
        plain = capture_plainly(network, spans, layers=[0, 4])
    assert read == [(1, 82), (1, 82)]
    assert gap(ours, plain) < (ROUNDING if dtype == "float32" else 0.08)
    assert np.array_equal(ours[4:], beside_another[1:])


@pytest.mark.skipif(DEVICE != "cuda", reason="only a GPU's trees are sized by its memory")
def test_a_tree_takes_at_most_half_of_what_the_weights_leave(tiny, monkeypatch):
    sequences = [(row, *range(99)) for row in range(10)]
    with tiny("llama").open() as network:
        assert len(trees.plan_trees(sequences, network, batched_tokens=1000)) == 1
        # A token takes 3,328 bytes, so 300 would fit, and a tree has 256.
        card = torch.cuda.get_device_properties(network.device).total_memory
        monkeypatch.setattr(network, "weight_bytes", card - 2_000_000)
        assert list(map(len, trees.plan_trees(sequences, network, batched_tokens=1000))) == [2] * 5


@pytest.mark.parametrize(("length", "as_tree"), [(12, True), (13, False)])
def test_texts_that_fit_in_a_sliding_window_are_read_as_a_tree(tiny, monkeypatch, length, as_tree):
    monkeypatch.setattr(trees, "BRANCH_TOKENS", 0)
    rows = [(5, 6, 7, *range(start, start + length - 3)) for start in (20, 40)]
    with tiny("gemma3").open() as network:
        assert bool(trees.plan_trees(rows, network, batched_tokens=2 * length)) == as_tree
        spans = [Span(row, 1) for row in rows]
        assert (
            gap(capture(network, spans, layers=[5]), capture_plainly(network, spans, layers=[5])) < ROUNDING
        )
