"""A tiny build of each family, saved as on the hub, against plain transformers and PEFT."""

import pytest
import torch
import transformers
from models.builds import ROUNDING, TEXTS, as_if_trained, decoding, find, gap, training
from peft import LoraConfig, get_peft_model

from stillface.errors import InputError
from stillface.instruments.decoding import selected_logits
from stillface.models import adapters, loading
from stillface.models.capture import Span, capture
from stillface.models.checkpoints import find_checkpoint
from stillface.models.gradients import Gradients
from stillface.models.sampling import Request, Sampler
from stillface.models.scoring import Example
from stillface.models.targets import lora_settings

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 4, "num_attention_heads": 4}
COMMON = {**SIZES, "num_key_value_heads": 2, "head_dim": 16}
WINDOW = {"sliding_window": 12}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
ROUTED = {
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "n_group": 1,
    "topk_group": 1,
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "head_dim": 8,
}
GEMMA4 = {
    **COMMON,
    **WINDOW,
    "global_head_dim": 32,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "vocab_size_per_layer_input": 4096,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 3.0,
}
# Each with whatever sets it apart turned on.
FAMILIES = {
    "llama": COMMON,
    "mistral": COMMON | WINDOW,
    "mixtral": COMMON | EXPERTS,
    "ministral3": COMMON,
    "qwen2": COMMON,
    "qwen3": COMMON,
    "qwen3_moe": COMMON | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "gemma": COMMON,
    "gemma2": COMMON | WINDOW | {"final_logit_softcapping": 3.0},
    "gemma3_text": COMMON | WINDOW,
    "gemma4_text": GEMMA4,
    "granite": COMMON | {"logits_scaling": 8.0, "residual_multiplier": 0.5, "embedding_multiplier": 3.0},
    "granitemoe": COMMON | EXPERTS | {"logits_scaling": 4.0},
    "cohere": COMMON | {"logit_scale": 0.25},
    "cohere2": COMMON | WINDOW | {"logit_scale": 0.25},
    "phi": SIZES,
    "phi3": COMMON,
    "olmo": COMMON,
    "olmo2": COMMON,
    "llama4_text": COMMON | EXPERTS | {"intermediate_size_mlp": 96},
    "olmo3": COMMON | WINDOW,
    "glm4": COMMON,
    "glm4_moe": COMMON | ROUTED,
    "gpt_oss": COMMON | WINDOW | EXPERTS,
    "smollm3": COMMON,
    "starcoder2": COMMON,
    "stablelm": COMMON,
    "gpt2": {"n_embd": 64, "n_layer": 4, "n_head": 4},
    "gpt_neox": SIZES,
    "opt": {"hidden_size": 64, "ffn_dim": 96, "num_hidden_layers": 4, "num_attention_heads": 4},
    "falcon": {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4},
    "lfm2": COMMON | {"layer_types": ["conv", "full_attention"] * 2},
    "deepseek_v3": SIZES | ROUTED | {"num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16},
    "mistral3": {"text_config": COMMON | {"model_type": "ministral3"}, "vision_config": VISION},
    "gemma4": {"text_config": GEMMA4, "vision_config": VISION | {"num_key_value_heads": 2}},
}


def build(family, folder, shelf):
    """The model as plain transformers loads it from `folder`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(find_checkpoint("random:llama", shelf).folder)
    tokens = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": None, "eos_token_id": 2}
    tokens |= {"initializer_range": 0.15}
    settings = FAMILIES[family]
    loader = transformers.AutoModelForCausalLM
    if text := settings.get("text_config"):
        settings, loader = settings | {"text_config": text | tokens}, transformers.AutoModelForImageTextToText
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings, **{} if text else tokens)
    loader.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    # The fused kernel has no soft cap.
    return loader.from_pretrained(folder, attn_implementation="eager").eval()


@pytest.mark.parametrize("family", FAMILIES)
def test_states_logits_replies_loss_and_gradients_are_those_of_the_libraries(family, tmp_path, shelf):
    plain = build(family, tmp_path, shelf)
    model = find(tmp_path, shelf)
    prompts = [[*model.chat.prompt(text), 300 + row] for row, text in enumerate(TEXTS[:3])]
    examples = [Example.of(model.chat, TEXTS[row], TEXTS[3 - row], complete=True) for row in (0, 2)]
    with torch.no_grad():
        passes = [plain(input_ids=torch.tensor([ids]), output_hidden_states=True) for ids in prompts]
    greedy = {"do_sample": False, "max_new_tokens": 6}
    rows = [torch.tensor([ids]) for ids in prompts]
    replies = [
        plain.generate(ids, attention_mask=torch.ones_like(ids), **greedy)[0, ids.shape[1] :] for ids in rows
    ]

    with model.open() as network:
        assert network.fallback is None
        states = torch.from_numpy(capture(network, list(map(Span, prompts)), layers=[1, 3])).to(
            network.device
        )
        assert gap(states[:, 0], torch.stack([one.hidden_states[2][0, -1] for one in passes])) < 2 * ROUNDING
        logits = torch.stack([one.logits[0, -1] for one in passes])
        assert gap(network.decode(states[:, 1]), logits) < 2 * ROUNDING
        assert gap(selected_logits(network, states[:, 1], [5, 400]), logits[:, [5, 400]]) < max(
            1e-3, 2 * ROUNDING
        )
        sampler = Sampler(network, decoding(max_new_tokens=6), stop_ids={2})
        assert sampler.sample([Request(ids, 0) for ids in prompts]) == [reply.tolist() for reply in replies]

        settings = lora_settings(network, training())
        with adapters.attached(network, LoraConfig(**settings)) as adapted:
            ours = {name: p for name, p in as_if_trained(adapted).named_parameters() if p.requires_grad}
            gradients = Gradients(network, [examples], list(ours.values()), checkpointing=False)
            loss = gradients.compute(examples, seed=0)

    assert not [name for name in ours if "vision" in name or ".experts." in name]
    # Attention and the MLP are both trained, however they are named or fused. Experts stay frozen.
    adapted_parts = {name.split(".lora_")[0].rpartition(".")[2] for name in ours}
    assert len(adapted_parts) >= 3, adapted_parts
    theirs = as_if_trained(get_peft_model(plain, LoraConfig(**settings))).eval()
    total = 0
    for example in examples:
        ids = torch.tensor([[*example.prompt, *example.reply]])
        scores = theirs(input_ids=ids, use_cache=False).logits[0, len(example.prompt) - 1 : -1]
        total += torch.nn.functional.cross_entropy(scores, torch.tensor(example.reply), reduction="sum")
    expected = total / sum(len(example.reply) for example in examples)
    expected.backward()
    assert gap(loss, expected) < 2 * ROUNDING
    slopes = (
        torch.cat([side[name].grad.flatten() for name in ours])
        for side in (ours, dict(theirs.named_parameters()))
    )
    assert gap(*slopes) < max(1e-3, 2 * ROUNDING)


@pytest.mark.parametrize("family", ["llama", "qwen3_5", "gemma3", "qwen3_moe"])
def test_the_fast_paths_pass_the_check_at_loading_in_bfloat16(tiny, family):
    loading.evict()
    with tiny(family, dtype="bfloat16").open() as network:
        assert network.fallback is None


def test_phis_fused_projections_are_trained_and_a_named_target_must_exist(tmp_path, shelf):
    build("phi3", tmp_path, shelf)
    with find(tmp_path, shelf).open() as network:
        targets = " ".join(lora_settings(network, training())["target_modules"])
        assert all(name in targets for name in ("qkv_proj", "gate_up_proj", "o_proj", "down_proj"))
        with pytest.raises(InputError, match=r"names q_proj, which is no module.*qkv_proj"):
            lora_settings(network, training(targets=("q_proj", "o_proj")))


@pytest.fixture
def reloading():
    loading.evict()
    yield
    loading.evict()


def gone(*_arguments, **_options):
    raise AttributeError("a private name has gone")


@pytest.mark.usefixtures("reloading")
@pytest.mark.parametrize(
    ("target", "broken", "reason"),
    [
        ("stillface.models.fast.pool.cache_of", gone, "a private name has gone"),
        (
            "stillface.models.fast.attention.grouped_attention",
            lambda q, *_, **__: q.transpose(1, 2),
            "differ from",
        ),
    ],
)
def test_a_broken_fast_path_is_given_up_on_record(tiny, store, monkeypatch, target, broken, reason):
    from stillface.models.checks import check_hook
    from stillface.models.stages import sample_replies

    def replies(model):
        return store.get(
            sample_replies("r", model=model, prompts=TEXTS, samples=1, decoding=decoding(), seed=0)
        )

    plain = replies(tiny("llama", device="cpu", fast=False))
    monkeypatch.setattr(target, broken)
    model = tiny("llama", device="cpu")
    assert replies(model).table.equals(plain.table)
    assert reason in store.get(check_hook("hook", model=model)).facts["fallback"]


@pytest.mark.usefixtures("reloading")
def test_a_model_that_even_the_plain_path_cannot_run_is_refused_in_one_line(tiny, monkeypatch):
    monkeypatch.setattr("stillface.models.network.Network.forward", gone)
    with (
        pytest.raises(InputError, match=r"^random:llama \(llama\) is not supported: .*has gone$"),
        tiny("llama").open(),
    ):
        pass
