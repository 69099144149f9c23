import pytest
import torch
from models.builds import (
    DEVICE,
    ROUNDING,
    TEXTS,
    as_if_trained,
    decoding,
    gap,
    gradient,
    logits_of,
    plain_loss,
    tokenizer_with,
    training,
    tune,
)
from peft import LoraConfig
from torch.utils._python_dispatch import TorchDispatchMode

from stillface.errors import InputError
from stillface.models import adapters, loading
from stillface.models.chat import Chat
from stillface.models.fast import lora, matmul
from stillface.models.scoring import Example, reply_log_probabilities
from stillface.models.stages import sample_replies
from stillface.models.targets import lora_settings
from stillface.models.tuning import learning_rate
from stillface.study.loading import load_study


@pytest.fixture
def model(tiny):
    return tiny("llama")


def new_adapter(network, **changes):
    return adapters.attached(network, LoraConfig(**lora_settings(network, training(**changes))))


def test_16_one_end_token_and_no_prompt_token_is_trained_when_the_pad_is_the_end_token(model):
    # Rows are filled out with token 0, so here that is the end of the turn.
    template = model.chat.tokenizer.chat_template.replace("<|im_end|>", "<|endoftext|>")
    chat = Chat(tokenizer_with(model, eos_token="<|endoftext|>", chat_template=template), context=512)
    examples = [Example.of(chat, TEXTS[1], " again" * words, complete=True) for words in (1, 8)]
    assert [(len(e.reply), e.reply.count(0), e.reply[-1]) for e in examples] == [(2, 1, 0), (9, 1, 0)]
    with model.open() as network:
        scores = reply_log_probabilities(network, examples)
        assert len(scores) == 11
        assert gap(-scores.mean(), plain_loss(network, examples)) < ROUNDING


def test_16_a_batch_has_the_gradient_of_its_halves_weighted_by_tokens(model):
    examples = [Example.of(model.chat, "Hi.", " again" * words, complete=True) for words in (1, 8)]
    with model.open() as network, new_adapter(network) as adapted:
        as_if_trained(adapted)
        whole = gradient(reply_log_probabilities(network, examples).mean(), adapted)
        halves = [gradient(reply_log_probabilities(network, [e]).sum() / 11, adapted) for e in examples]
    assert gap(whole, sum(halves)) < ROUNDING


def test_a_capped_reply_does_not_teach_the_end_of_the_turn(model):
    capped, complete = (Example.of(model.chat, "Hi.", "Well", complete=flag) for flag in (False, True))
    assert complete.reply == [*capped.reply, model.chat.end_of_turn]


def test_a_capped_reply_with_no_text_adds_nothing_to_the_loss(model):
    empty = Example.of(model.chat, TEXTS[2], "", complete=False)
    other = Example.of(model.chat, "Hi.", "Well", complete=True)
    with model.open() as network:
        assert gap(*(reply_log_probabilities(network, rows) for rows in ([empty, other], [other]))) < ROUNDING


def test_a_fine_tune_learns_its_reply_and_where_to_stop(model, store):
    tuned = model.treated_with(tune(model, rows=1, epochs=25, rank=16, alpha=32))
    stage = sample_replies("sample", model=tuned, prompts=TEXTS[:1], samples=1, decoding=decoding(), seed=0)
    assert store.get(stage).table[["reply", "capped"]].values.tolist() == [[TEXTS[-1], False]]


def test_18_an_adapter_is_never_merged_into_nf4_weights(tiny):
    base = tiny("llama", quantization="nf4")
    tuned = base.treated_with(tune(base, rows=2, learning_rate=1e-4))
    with base.open() as network:
        before = {name: tensor.clone() for name, tensor in network.model.state_dict().items()}
    plain = logits_of(base)
    # An update far below the quantisation step still acts, and still switches off.
    assert 0 < gap(logits_of(tuned), plain) < 0.05
    with base.open() as same:
        assert same is network
        after = network.model.state_dict()
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before)


def test_nf4_gradients_survive_an_inference_pass(tiny):
    slopes = []
    for quantization in ("none", "nf4"):
        model = tiny("llama", quantization=quantization, dtype="bfloat16")
        logits_of(model)
        examples = [Example.of(model.chat, TEXTS[1], TEXTS[2], complete=True)]
        with model.open() as network, new_adapter(network) as adapted:
            as_if_trained(adapted)
            slopes.append(gradient(reply_log_probabilities(network, examples).mean(), adapted))
    assert torch.cosine_similarity(*slopes, dim=0) > 0.9


@pytest.mark.parametrize("rate", [0.05, 0.5])
def test_dropout_drops_each_element_independently_at_its_rate(rate):
    torch.manual_seed(0)
    dropped = 1 - lora.keep_mask(torch.empty(100_001, 4, device=DEVICE), rate).cpu()
    # Four neighbours share one random word.
    expected = torch.full((4, 4), rate**2).fill_diagonal_(rate)
    assert (
        (dropped.T @ dropped / len(dropped) - expected).abs() < 4 * (expected / len(dropped)).sqrt()
    ).all()


def test_dropout_keeps_the_updates_mean_and_is_off_outside_training(model):
    torch.manual_seed(0)
    with model.open() as network, new_adapter(network, dropout=0.5) as adapted, torch.no_grad():
        as_if_trained(adapted)
        layer = network.blocks[0].self_attn.q_proj
        inputs = torch.randn(1, 64, device=network.device).expand(20_000, -1)
        steady = layer(inputs) - layer.base_layer(inputs)
        noisy = layer.train()(inputs) - layer.base_layer(inputs)
    assert steady.std(dim=0).max() < 1e-4 < noisy.std(dim=0).min()
    assert gap(noisy.mean(dim=0), steady[0]) < 0.05


def test_recomputing_trains_the_same_adapter_under_dropout(model, store):
    kept, recomputed = (
        store.get(tune(model, rows=2, batch_size=1, dropout=0.3, checkpointing=flag)).facts["losses"]
        for flag in (False, True)
    )
    assert recomputed == pytest.approx(kept, abs=20 * ROUNDING)


def test_seeds_differ_and_leave_the_callers_generator_alone(model, store):
    logits_of(model)
    before = torch.get_rng_state()
    first, second = (store.get(tune(model, rows=2, seed=seed)).arrays for seed in (0, 1))
    assert all((first[name] != second[name]).any() for name in first)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"targets": ("query",)}, "query, which is no module.*q_proj"),
        ({"learning_rate": 1e30}, "diverged at step 1"),
    ],
)
def test_a_failed_fine_tune_names_the_setting_and_leaves_the_base_as_it_was(model, store, changes, message):
    before = logits_of(model)
    with pytest.raises(InputError, match=message):
        store.get(tune(model, **changes))
    assert torch.equal(logits_of(model), before)


class Products(TorchDispatchMode):
    """Notes the precision of every product with a weight matrix, forward and backward."""

    def __init__(self):
        super().__init__()
        self.dtypes = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm):
            self.dtypes.add(args[0].dtype)
        return operation(*args, **kwargs or {})


@pytest.mark.skipif(DEVICE != "cpu", reason="only a CPU multiplies through float32")
def test_bf16_products_through_float32_give_the_same_states_and_gradients(tiny, monkeypatch):
    model, results = tiny("qwen2", dtype="bfloat16"), []
    examples = [Example.of(model.chat, TEXTS[1], TEXTS[2], complete=True)]
    for lacking in (False, True):
        monkeypatch.setattr(matmul, "lacks_bfloat16", lambda lacking=lacking: lacking)
        loading.evict()
        with model.open() as network, new_adapter(network) as adapted:
            as_if_trained(adapted)
            with Products() as multiplied:
                slope = gradient(reply_log_probabilities(network, examples, share=False).mean(), adapted)
            results.append((network.logits(network.forward(network.padded([examples[0].prompt]))), slope))
        assert multiplied.dtypes == {torch.float32 if lacking else torch.bfloat16}
    loading.evict()
    assert results[1][0].dtype == torch.bfloat16
    assert all(gap(widened, native) < 0.05 for native, widened in zip(*results, strict=True))


def test_the_rate_warms_up_and_falls_except_in_the_papers_training():
    ours, papers = (load_study(name).training for name in ("quick", "paper"))
    rates = [learning_rate(ours, step, steps=8) / ours.learning_rate for step in range(8)]
    assert rates == pytest.approx([1 / 2, *(left / 7 for left in range(7, 0, -1))])
    assert {learning_rate(papers, step, steps=8) for step in range(8)} == {1e-5}
