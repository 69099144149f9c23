"""A kill loses one batch and changes no number, and a batch that does not fit is halved."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from models.builds import DEVICE, ROUNDING, TEXTS, Killed, Killer, decoding, gap, tune

from stillface.models import batches, sampling, tuning
from stillface.models.stages import capture_texts, sample_replies
from stillface.store import Store

STAGES = {
    "capture": lambda model: capture_texts("capture", model=model, texts=TEXTS, layers=[1, 4], skip=1),
    "sampling": lambda model: sample_replies(
        "sample", model=model, prompts=TEXTS, samples=1, decoding=decoding(temperature=1), seed=0
    ),
    "training": lambda model: tune(model, batch_size=1, dropout=0.2, checkpointing=True),
}
TOO_LARGE = {
    "cuda": torch.OutOfMemoryError("CUDA out of memory"),
    "mps": RuntimeError("MPS backend out of memory"),
}


@contextmanager
def before_each_pass(model, act):
    with model.open() as network:
        embedding = network.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, inputs: act(inputs[0])):
        yield


def failing(error, *, above):
    def act(ids):
        if len(ids) > above:
            raise type(error)(*error.args)

    return act


@pytest.mark.parametrize("kind", STAGES)
def test_a_killed_stage_resumes_with_the_same_numbers(tiny, store, tmp_path, monkeypatch, kind):
    monkeypatch.setitem(batches.TOKENS_PER_PASS, DEVICE, 16)
    monkeypatch.setattr(sampling, "MAX_ROWS", 2)
    monkeypatch.setattr(tuning, "CHECKPOINT_SECONDS", 0)
    model = tiny("llama", dtype="bfloat16")
    stage, whole_passes, resumed_passes = STAGES[kind](model), [], []
    with before_each_pass(model, whole_passes.append):
        whole = store.get(stage)
    with pytest.raises(Killed):
        Store(tmp_path / "killed", observer=Killer()).get(stage)
    # More memory is free now, and the stored plan still holds.
    monkeypatch.setattr(sampling, "MAX_ROWS", 128)
    with before_each_pass(model, resumed_passes.append):
        resumed = Store(tmp_path / "killed").get(stage)
    assert 0 < len(resumed_passes) < len(whole_passes)
    assert resumed.facts == whole.facts
    assert resumed.table.equals(whole.table)
    np.testing.assert_equal(resumed.arrays, whole.arrays)


@pytest.mark.parametrize("backend", TOO_LARGE)
@pytest.mark.parametrize("kind", ["capture", "sampling"])
def test_a_batch_that_runs_out_of_memory_is_halved_and_recorded(tiny, store, tmp_path, kind, backend):
    model = tiny("llama")
    stage = STAGES[kind](model)
    whole = store.get(stage)
    with before_each_pass(model, failing(TOO_LARGE[backend], above=2)):
        halved = Store(tmp_path / "small").get(stage)
    assert (whole.facts["batch_sizes"], whole.facts.get("batches_halved")) == ([4], None)
    assert (halved.facts["batch_sizes"], halved.facts["batches_halved"]) == ([2, 2], 1)
    assert halved.table.equals(whole.table)
    assert all(gap(halved.arrays[name], whole.arrays[name]) < ROUNDING for name in whole.arrays)


@pytest.mark.parametrize(("error", "above"), [(TOO_LARGE["cuda"], 0), (RuntimeError("another fault"), 2)])
def test_halving_hides_no_other_failure(tiny, store, error, above):
    model = tiny("llama")
    with before_each_pass(model, failing(error, above=above)), pytest.raises(type(error)):
        store.get(STAGES["capture"](model))
