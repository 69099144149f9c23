"""Checkpoints that were saved quantised. Only their configs are read."""

import json

import pytest

from stillface.lab import Lab
from stillface.models.shapes import weight_bytes
from stillface.planning.designs import lay_out, stages_of
from stillface.planning.plans import Plan
from stillface.study.loading import load_study

TEXT = {"num_hidden_layers": 8, "hidden_size": 512, "num_attention_heads": 8, "vocab_size": 100}


def lab_of(folder, store, **config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"text_config": TEXT, **config}))
    (folder / "model.safetensors").touch()
    return Lab(load_study(model=str(folder), overrides=["model.device=cpu"]), store)


@pytest.mark.parametrize(("method", "share"), [("bitsandbytes", 0.28), ("fp8", 0.5)])
def test_a_multimodal_configs_quantisation_is_priced(tmp_path, store, method, share):
    plain = lab_of(tmp_path / "plain", store).model
    small = lab_of(tmp_path / "small", store, quantization_config={"quant_method": method}).model
    assert weight_bytes(small) / weight_bytes(plain) == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize(("method", "refused"), [("mxfp4", True), ("fp8", True), ("bitsandbytes", False)])
def test_weights_with_no_backward_pass_are_refused_only_where_they_would_be_trained(
    tmp_path, store, method, refused
):
    lab = lab_of(tmp_path / "model", store, quantization_config={"quant_method": method})
    designs = lay_out(lab, ["suppression"])
    assert [method in text for text in Plan(lab, stages_of(designs)).obstacles()] == [True] * refused
    assert not list(Plan(lab, stages_of(designs, ["instructed_shift"])).obstacles())
