"""A kill loses one batch and changes no number, and a batch that does not fit is halved."""

from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from models.builds import DEVICE, ROUNDING, TEXTS, Killed, Killer, decoding, gap, tune

from stillface.models import batches, budgets, sampling, tuning
from stillface.models.fast import sampler, trees
from stillface.models.fast.paged import pool, scheduler
from stillface.models.patches import replaced
from stillface.models.stages import capture_texts, sample_replies
from stillface.store import Observer, Result, Store, staged


@staged(version=1)
def converse(work, *, model):
    """Three turns of three conversations, whose replies end at different steps."""
    with model.open() as network:
        turns = sampling.Sampler(network, decoding(temperature=1), stop_ids=set(range(80)), remember=True)
        rows = [model.chat.prompt(text) for text in TEXTS[:3]]
        for turn in range(3):
            with work.part(turn, 3):
                replies = turns.sample([sampling.Request(row, (turn, row)) for row in rows], work=work)
            rows = [row + reply + [9, 9] for row, reply in zip(rows, replies, strict=True)]
    return Result(facts={"rows": rows})


STAGES = {
    "conversation": lambda model: converse("converse", model=model),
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


class Counter(Observer):
    def __init__(self):
        self.steps, self.passes = 0, []

    def advanced(self, stage, share):
        self.steps += 1


@contextmanager
def before_each_pass(model, act):
    with model.open() as network:
        embedding = network.model.get_input_embeddings()
    plain = embedding.forward

    def forward(ids):
        act(ids)
        return plain(ids)

    # Not a hook, under which no stage would run.
    with replaced(embedding, "forward", forward):
        yield


def failing(error, *, above):
    def act(ids):
        if len(ids) > above:
            raise type(error)(*error.args)

    return act


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
@pytest.mark.parametrize("kind", STAGES)
def test_a_killed_stage_resumes_with_the_same_numbers(tiny, store, tmp_path, monkeypatch, kind, family):
    monkeypatch.setitem(batches.TOKENS_PER_PASS, DEVICE, 16)
    monkeypatch.setitem(trees.TOKENS_PER_TREE, DEVICE, 16)
    monkeypatch.setattr(budgets, "MAX_ROWS", 2)
    monkeypatch.setattr(scheduler, "STEPS", 1)
    monkeypatch.setattr(tuning, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setitem(sampler.CHECKPOINT_SECONDS, DEVICE, 0)
    model = tiny(family, dtype="bfloat16")
    stage, whole_run, resumed_run = STAGES[kind](model), Counter(), Counter()
    whole = Store(tmp_path / "whole", observer=whole_run).get(stage)
    with pytest.raises(Killed):
        Store(tmp_path / "killed", observer=Killer()).get(stage)
    if kind == "sampling":
        # More memory is free now, and the stored plan still holds.
        monkeypatch.setattr(budgets, "MAX_ROWS", 128)
    with before_each_pass(model, resumed_run.passes.append) if kind == "capture" else nullcontext():
        resumed = Store(tmp_path / "killed", observer=resumed_run).get(stage)
    # A hook would turn graphs off. Capture is counted by one, as its stored batches still count as progress.
    assert 0 < (len(resumed_run.passes) if kind == "capture" else resumed_run.steps) < whole_run.steps
    assert resumed.facts == whole.facts
    assert resumed.table.equals(whole.table)
    np.testing.assert_equal(resumed.arrays, whole.arrays)


@pytest.mark.parametrize("backend", TOO_LARGE)
@pytest.mark.parametrize(("kind", "sizes"), [("capture", [2, 2]), ("sampling", [2])])
def test_a_batch_that_runs_out_of_memory_is_halved_and_recorded(
    tiny, store, tmp_path, kind, sizes, backend, monkeypatch
):
    # A paged step is otherwise padded to more rows than this test lets through.
    monkeypatch.setattr(pool, "NARROW_WIDTHS", (2,))
    model = tiny("llama")
    stage = STAGES[kind](model)
    whole = store.get(stage)
    with before_each_pass(model, failing(TOO_LARGE[backend], above=2)):
        halved = Store(tmp_path / "small").get(stage)
    assert (whole.facts["batch_sizes"], whole.facts.get("batches_halved")) == ([4], None)
    assert (halved.facts["batch_sizes"], halved.facts["batches_halved"]) == (sizes, 1)
    assert halved.table.equals(whole.table)
    assert all(gap(halved.arrays[name], whole.arrays[name]) < ROUNDING for name in whole.arrays)


def test_a_training_batch_that_runs_out_of_memory_is_halved_and_learns_the_same(tiny, store, tmp_path):
    model = tiny("llama")
    stage = tune(model, batch_size=4)
    whole = store.get(stage)
    fail = failing(TOO_LARGE["cuda"], above=2)
    # At first a CPU lays the batch's examples end to end, in one row.
    with before_each_pass(model, lambda ids: fail(ids if len(ids) > 1 or DEVICE != "cpu" else ids.T)):
        halved = Store(tmp_path / "small").get(stage)
    assert (whole.facts["recomputed"], whole.facts.get("batches_halved")) == (False, None)
    assert (halved.facts["recomputed"], halved.facts["batches_halved"]) == (True, 1)
    assert all(gap(halved.arrays[name], whole.arrays[name]) < 0.01 for name in whole.arrays)


@pytest.mark.parametrize(("error", "above"), [(TOO_LARGE["cuda"], 0), (RuntimeError("another fault"), 2)])
def test_halving_hides_no_other_failure(tiny, store, error, above):
    model = tiny("llama")
    with before_each_pass(model, failing(error, above=above)), pytest.raises(type(error)):
        store.get(STAGES["capture"](model))
