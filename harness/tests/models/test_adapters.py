"""Adapters made by plain PEFT, against PEFT's own outputs."""

import json

import pytest
import torch
from models.builds import DEVICE, ROUNDING, TEXTS, as_if_trained, find, gap, logits_of
from peft import (
    AdaLoraConfig,
    IA3Config,
    LoraConfig,
    PeftModel,
    PromptTuningConfig,
    VeraConfig,
    get_peft_model,
)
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
    "vera": VeraConfig(**TARGETS, d_initial=1.0),
    "adalora": AdaLoraConfig(**TARGETS, total_step=10, lora_alpha=200),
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
            ids = torch.tensor([base.chat.prompt(TEXTS[1])], device=DEVICE)
            logits = adapted(input_ids=ids, use_cache=False).logits
        return base.treated_with(find_checkpoint(str(tmp_path / "adapter"), shelf)), logits

    return build


@pytest.fixture
def base(saved, shelf):
    return find(saved("llama"), shelf)


def found_again(treated):
    return treated.treated_with(find_checkpoint(treated.adapter.name, treated.store))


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
        logits_of(found_again(treated))
    assert torch.equal(logits_of(base), before)


def test_a_damaged_adapter_file_is_named(base, adapter_of):
    treated, _ = adapter_of(base, LoraConfig(**TARGETS))
    (treated.adapter.folder / "adapter_model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot read the adapter"):
        logits_of(found_again(treated))


def test_an_adapter_names_its_own_base(base, adapter_of, shelf):
    treated, _ = adapter_of(base, LoraConfig(**TARGETS))
    assert find(treated.adapter.folder, shelf).checkpoint.revision == base.checkpoint.revision


def test_virtual_tokens_are_refused(base, adapter_of):
    treated, _ = adapter_of(base, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    with pytest.raises(InputError, match="virtual tokens"):
        logits_of(treated)


def test_an_adapter_that_is_saved_again_after_it_was_found_is_refused(base, adapter_of):
    treated, _ = adapter_of(base, LoraConfig(**TARGETS))
    adapter_of(base, LoraConfig(**TARGETS, r=2))
    with pytest.raises(InputError, match="has changed since the run began"):
        logits_of(treated)


@pytest.mark.parametrize("extra", [3, -3])
@pytest.mark.parametrize("kind", ["lora", "modules_to_save", "embeddings"])
def test_an_adapter_with_resized_embeddings_gives_pefts_logits(base, shelf, tmp_path, kind, extra):
    plain = AutoModelForCausalLM.from_pretrained(base.checkpoint.folder, device_map=DEVICE)
    shared = plain.config.vocab_size + min(0, extra)
    plain.resize_token_embeddings(plain.config.vocab_size + extra, mean_resizing=False)
    adapted = as_if_trained(get_peft_model(plain, KINDS[kind])).eval()
    adapted.save_pretrained(tmp_path, save_embedding_layers=True)
    expected = adapted(input_ids=torch.tensor([base.chat.prompt(TEXTS[1])], device=DEVICE)).logits
    ours = logits_of(base.treated_with(find_checkpoint(str(tmp_path), shelf)))
    assert gap(ours[..., :shared], expected[..., :shared]) < ROUNDING


def test_an_adapter_of_an_early_peft_with_a_pickle_and_few_settings_loads(base, adapter_of):
    treated, expected = adapter_of(base, LoraConfig(**TARGETS))
    folder = treated.adapter.folder
    torch.save(
        {k: v.clone() for k, v in load_file(folder / "adapter_model.safetensors").items()},
        folder / "adapter_model.bin",
    )
    (folder / "adapter_model.safetensors").unlink()
    early = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "enable_lora": None, "merge_weights": False}
    (folder / "adapter_config.json").write_text(json.dumps(early | TARGETS))
    assert_acts_and_switches_off(found_again(treated), expected)


def test_an_adapter_on_each_expert_as_older_transformers_had_them_gives_pefts_logits(saved, shelf, tmp_path):
    base = find(saved("qwen3_moe"), shelf)
    layers = [
        "self_attn.q_proj",
        *(f"mlp.experts.{n}.{p}_proj" for n in range(4) for p in ("gate", "up", "down")),
    ]
    generator = torch.Generator().manual_seed(0)
    save_file(
        {
            f"base_model.model.model.layers.{block}.{layer}.lora_{side}.weight": torch.randn(
                shape, generator=generator
            )
            / 10
            for block in range(6)
            for layer in layers
            for side, shape in (("A", (2, 64)), ("B", (64, 2)))
        },
        tmp_path / "adapter_model.safetensors",
    )
    LoraConfig(r=2, target_modules=["q_proj", "gate_proj", "up_proj", "down_proj"]).save_pretrained(tmp_path)
    plain = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base.checkpoint.folder), tmp_path)
    expected = plain.eval()(input_ids=torch.tensor([base.chat.prompt(TEXTS[1])])).logits
    assert_acts_and_switches_off(base.treated_with(find_checkpoint(str(tmp_path), shelf)), expected)
    with base.open() as network:
        assert network.alteration() is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"adapter_config.json": '{"lora_parameters": {}}', "adapters.safetensors": ""}, "MLX"),
        ({"adapter_config.json": '{"config": {}}', "pytorch_adapter.bin": ""}, "not a PEFT adapter"),
        ({"lora.gguf": ""}, "GGUF"),
        (
            {f"checkpoint-{n}/adapter_config.json": "{}" for n in (90, 100)} | {"args.bin": ""},
            "as .*checkpoint-100",
        ),
    ],
)
def test_another_format_or_a_trainers_folder_is_named_as_such(shelf, tmp_path, files, message):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        find_checkpoint(str(tmp_path), shelf)


@pytest.mark.parametrize("known", [[], [87]])
def test_an_adapter_that_trains_an_added_tokens_embedding_gives_pefts_logits(base, shelf, tmp_path, known):
    plain = AutoModelForCausalLM.from_pretrained(base.checkpoint.folder)
    size = plain.config.vocab_size
    plain.resize_token_embeddings(size + 1, mean_resizing=False)
    config = LoraConfig(**TARGETS, trainable_token_indices=[size, *known])
    adapted = as_if_trained(get_peft_model(plain, config)).eval()
    adapted.save_pretrained(tmp_path)
    expected = adapted(input_ids=torch.tensor([base.chat.prompt(TEXTS[1])])).logits[..., :size]
    assert_acts_and_switches_off(base.treated_with(find_checkpoint(str(tmp_path), shelf)), expected)


def test_an_adapter_that_repeats_blocks_is_refused(base, adapter_of):
    treated, _ = adapter_of(base, LoraConfig(**TARGETS, layer_replication=[[0, 4], [2, 6]]))
    with pytest.raises(InputError, match="repeats blocks"):
        logits_of(treated)
