"""Adapters made by plain PEFT, against PEFT's own outputs."""

import pytest
import torch
from models.builds import DEVICE, ROUNDING, TEXTS, as_if_trained, find, gap, logits_of
from peft import IA3Config, LoraConfig, PromptTuningConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from stillface.errors import InputError
from stillface.models.checkpoints import find_checkpoint

TARGETS = {"target_modules": ["q_proj", "down_proj"]}
KINDS = {
    "lora": LoraConfig(**TARGETS, lora_dropout=0.5),
    "dora": LoraConfig(**TARGETS, use_dora=True),
    "rslora": LoraConfig(**TARGETS, use_rslora=True, rank_pattern={"down_proj": 2}),
    "modules_to_save": LoraConfig(**TARGETS, modules_to_save=["lm_head", "norm"]),
    "regex": LoraConfig(target_modules=r".*\.[03]\.self_attn\.[kv]_proj"),
    "embeddings": LoraConfig(target_modules=["embed_tokens", "lm_head"]),
    "ia3": IA3Config(**TARGETS, feedforward_modules=["down_proj"]),
}


@pytest.fixture
def adapter_of(shelf, tmp_path):
    def build(base, config, loader=AutoModelForCausalLM):
        """The base with that adapter on it, and the logits that PEFT itself gives."""
        plain = loader.from_pretrained(base.checkpoint.folder, device_map=DEVICE)
        adapted = as_if_trained(get_peft_model(plain, config)).eval()
        adapted.save_pretrained(tmp_path / "adapter")
        with torch.no_grad():
            logits = adapted(input_ids=torch.tensor([base.chat.prompt(TEXTS[1])], device=DEVICE)).logits
        return base.treated_with(find_checkpoint(str(tmp_path / "adapter"), shelf)), logits

    return build


@pytest.fixture
def base(saved, shelf):
    return find(saved("llama"), shelf)


def assert_acts_and_switches_off(treated, expected):
    before = logits_of(treated.bare)
    assert gap(before, expected) > 0.01
    for _ in range(2):
        assert gap(logits_of(treated), expected) < ROUNDING
    assert torch.equal(logits_of(treated.bare), before)


@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_gives_pefts_logits_and_switches_off_exactly(base, adapter_of, kind):
    assert_acts_and_switches_off(*adapter_of(base, KINDS[kind]))


@pytest.mark.parametrize("targets", [["q_proj", "down_proj"], r".*language_model.*\.(q|down)_proj"])
@pytest.mark.parametrize("family", ["qwen3_5_wrapped", "gemma3_wrapped"])
def test_17_an_adapter_trained_inside_the_wrapper_acts(tiny, adapter_of, family, targets):
    config = LoraConfig(target_modules=targets)
    assert_acts_and_switches_off(*adapter_of(tiny(family), config, AutoModelForImageTextToText))


@pytest.mark.parametrize("targets", [["q_proj"], r"model\.layers\.\d\.mlp\.up_proj"])
def test_17_an_adapter_trained_on_the_text_class_acts_inside_the_wrapper(tiny, adapter_of, targets):
    wrapped = tiny("gemma3_wrapped")
    plain = AutoModelForImageTextToText.from_pretrained(wrapped.checkpoint.folder)
    text = AutoModelForCausalLM.from_config(plain.config.text_config)
    text.model, text.lm_head = plain.model.language_model, plain.lm_head

    class TextOnly:
        def from_pretrained(*_, device_map):
            return text.to(device_map)

    assert_acts_and_switches_off(*adapter_of(wrapped, LoraConfig(target_modules=targets), TextOnly))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights: {f"other.{name}": weights[name] for name in weights}, "has no weights for"),
        (lambda weights: {name: weights[name][:2].clone() for name in weights}, "size mismatch"),
        (lambda weights: weights | {"layers.9.lora_A.weight": torch.ones(1)}, "which has no layers.9"),
    ],
    ids=["renamed", "other width", "deeper"],
)
def test_17_an_adapter_that_does_not_fit_is_an_error(base, adapter_of, damage, message):
    treated, _ = adapter_of(base, LoraConfig(**TARGETS))
    file = treated.adapter.folder / "adapter_model.safetensors"
    save_file(damage({name: tensor.clone() for name, tensor in load_file(file).items()}), file)
    before = logits_of(base)
    with pytest.raises(InputError, match=message):
        logits_of(treated)
    assert torch.equal(logits_of(base), before)


def test_a_damaged_adapter_file_is_named(base, adapter_of):
    treated, _ = adapter_of(base, LoraConfig(**TARGETS))
    (treated.adapter.folder / "adapter_model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot read the adapter"):
        logits_of(treated)


def test_an_adapter_names_its_own_base(base, adapter_of, shelf):
    treated, _ = adapter_of(base, LoraConfig(**TARGETS))
    assert find(treated.adapter.folder, shelf).checkpoint.revision == base.checkpoint.revision


def test_virtual_tokens_are_refused(base, adapter_of):
    treated, _ = adapter_of(base, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(InputError, match="virtual tokens"):
        logits_of(treated)
