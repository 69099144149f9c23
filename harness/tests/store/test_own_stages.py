"""The store never gives one computation's result for another's."""

import runpy
from contextlib import contextmanager

import pytest
import torch
from models.builds import TEXTS, find, tune

from stillface.errors import InputError
from stillface.models import loading
from stillface.models.stages import capture_prompts, captured, prompt_spans
from stillface.store import Result, staged

SOURCE = """
from stillface.store import Result, staged
SCALE = {scale}
def helper():
    return {offset}
@staged(version=1)
def measure(work):
    return Result(facts=dict(value=SCALE * {value} + helper()))
"""


def test_a_users_stage_is_keyed_by_its_source_and_what_it_uses_of_its_module(store, tmp_path):
    def measured(name, *, scale=1, value=1, offset=0):
        (tmp_path / name).write_text(SOURCE.format(scale=scale, value=value, offset=offset))
        stage = runpy.run_path(str(tmp_path / name), run_name="mine")["measure"]("measure")
        return store.has(stage), store.get(stage).facts["value"]

    found = [
        measured("a.py"),
        measured("b.py", value=2),
        measured("c.py", scale=3),
        measured("d.py", offset=3),
    ]
    assert found == [(False, 1), (False, 2), (False, 3), (False, 4)]
    assert measured("e.py") == (True, 1)


def test_stages_from_one_factory_differ_by_what_they_close_over(store):
    def scaled(scale):
        return staged(version=1)(lambda work: Result(facts={"value": scale}))("scaled")

    assert [store.get(scaled(scale)).facts["value"] for scale in (1, 2, [3], [4])] == [1, 2, [3], [4]]


def test_a_fine_tunes_key_has_pefts_version(store, monkeypatch):
    model = find("random:llama", store)
    before = tune(model).key
    monkeypatch.setattr("stillface.store.stages.library_version", lambda name: "another")
    assert tune(model).key != before


def hooked(model, network):
    return network.blocks[0].register_forward_hook(lambda _block, _inputs, output: 2 * output)


@contextmanager
def edited(model, network):
    with torch.no_grad():
        network.norm.weight.mul_(2)
    yield
    loading.evict()


def adapted(model, network):
    return model.treated_with(tune(model, rows=2)).open()


@pytest.mark.parametrize(("alter", "cause"), [(hooked, "hook"), (edited, "edited"), (adapted, "adapter")])
def test_nothing_is_stored_from_a_model_that_the_user_has_altered(store, alter, cause):
    model = find("random:llama", store)
    stage = capture_prompts("states", model=model, texts=TEXTS, layers=[1])
    with model.open() as network, alter(model, network), pytest.raises(InputError, match=cause):
        store.get(stage)
    assert not store.has(stage)


def test_a_users_own_stage_may_hook_the_model_and_a_seal_can_find_it(store):
    @staged(version=1)
    def steered(work, *, model):
        with model.open() as network, hooked(model, network):
            return captured(work, model, prompt_spans(model, TEXTS), [0])

    model = find("random:llama", store)
    clean = store.get(capture_prompts("states", model=model, texts=TEXTS, layers=[0])).arrays["states"]
    assert store.count_users_stages(model.checkpoint.revision) == 0
    assert store.get(steered("steered", model=model)).arrays["states"] == pytest.approx(2 * clean)
    assert store.count_users_stages(model.checkpoint.revision) == 1
