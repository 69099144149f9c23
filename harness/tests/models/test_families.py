"""Every fast path against the plain one, on every family."""

import pytest
import torch
from models.builds import (
    DEVICE,
    RANDOM,
    ROUNDING,
    SAVED,
    TEXTS,
    as_if_trained,
    decoding,
    gap,
    generated,
    gradient,
    plain_loss,
    plain_output,
    training,
    tune,
)
from peft import LoraConfig, get_peft_model

from stillface.models import adapters, batches, budgets, checks, plain_sampling
from stillface.models.capture import Span, capture, capture_plainly
from stillface.models.fast import attention, prefixes, trees
from stillface.models.fast import sampler as pooled
from stillface.models.fast.paged import pool as paged_pool
from stillface.models.gradients import Gradients
from stillface.models.sampling import Request, Sampler
from stillface.models.scoring import Example, reply_log_probabilities
from stillface.models.stages import prompt_spans, text_spans
from stillface.models.targets import lora_settings
from stillface.models.token_sampling import draw

PRECISIONS = {"fp32": {}, "bf16": {"dtype": "bfloat16"}, "nf4": {"dtype": "bfloat16", "quantization": "nf4"}}
BUILDS = [f"{family}-fp32" for family in RANDOM + SAVED]
BUILDS += ["llama-bf16", "qwen3_5-bf16", "qwen3-nf4", "qwen3_5_wrapped-nf4"]


@pytest.fixture(scope="module", params=BUILDS)
def model(request, tiny):
    family, precision = request.param.split("-")
    return tiny(family, **PRECISIONS[precision])


@pytest.fixture
def network(model):
    with model.open() as network:
        yield network


@pytest.fixture
def exact(model):
    return model.settings.dtype == "float32"


@pytest.fixture
def rounding(exact):
    return ROUNDING if exact else 0.08


def assert_greedy(network, prompt, reply):
    """Each token is the plain pass's first choice, or is tied with it to within rounding."""
    logits = plain_output(network, [*prompt, *reply[:-1]]).logits[0, len(prompt) - 1 :].float()
    shortfall = logits.amax(dim=-1) - logits[range(len(reply)), reply]
    assert shortfall.max() <= (0.03 if network.dtype == torch.bfloat16 else ROUNDING) * logits.max()


def test_the_cpu_runs_grouped_attention_and_stock_turns_it_off(network):
    def in_use():
        return network.decoder.config._attn_implementation == attention.GROUPED

    assert in_use() == (DEVICE == "cpu" and network.config.model_type != "gpt2")
    with network.stock():
        assert not in_use()


def test_capture_equals_plain_capture(model, network, rounding):
    prompts = prompt_spans(model, [*TEXTS, TEXTS[0]])
    prompts += [Span(prompts[2].ids[:20]), Span(prompts[2].ids, 12)]
    stories = text_spans(model, [*TEXTS[1:3], "I lost the keys"], skip=2)
    for spans, layers in ((prompts, [len(network.blocks) - 1, 0]), (stories, [1])):
        plain = capture_plainly(network, spans, layers=layers)
        assert gap(capture(network, spans, layers=layers), plain) < rounding


def test_branching_conversations_are_read_once_and_equal_plain_capture(network, rounding, monkeypatch):
    monkeypatch.setitem(trees.TOKENS_PER_TREE, DEVICE, 100)
    monkeypatch.setattr(trees, "BRANCH_TOKENS", 0)
    trunk, left, right, twig = (list(range(start, start + 20)) for start in (10, 40, 70, 100))
    rows = [trunk + left + twig, trunk + right, twig, trunk + left + right, trunk + right[:5] + twig, trunk]
    spans, read = [Span(row, start) for row in rows for start in (-1, 3)], []
    with network.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: read.append(ids[0].numel())
    ):
        ours = capture(network, spans, layers=[0, 2])
    assert gap(ours, capture_plainly(network, spans, layers=[0, 2])) < rounding
    assert (read == [100, 65]) == (network.config.model_type in ("llama", "qwen2", "qwen3", "qwen3_moe"))


def test_greedy_replies_and_log_probabilities_equal_generates(model, network, exact, rounding, monkeypatch):
    # Prompts are then read in pieces, and a short row's padding fills more than the first.
    monkeypatch.setitem(batches.TOKENS_PER_PASS, DEVICE, 16)
    # A random model's reply follows mostly from the last token, so each prompt ends in its own.
    prompts = [[*model.chat.prompt(text), 300 + row] for row, text in enumerate(TEXTS[:3])]
    assert len(prompts[2]) - len(prompts[0]) > 16
    # A token that only one of the replies has, so that it ends before the others.
    others = {token for row in (0, 2) for token in generated(network, prompts[row], stop_ids={0})[0][:3]}
    own = generated(network, prompts[1], stop_ids={0}, cap=3)[0]
    stop_ids = {next((token for token in reversed(own) if token not in others), own[0])}
    plain, scores = zip(*(generated(network, prompt, stop_ids=stop_ids) for prompt in prompts), strict=True)
    assert len(set(map(len, plain))) > 1
    order, drawn = [0, 1, 2, 0, 1], []

    def recorded(logits, *options):
        drawn.extend(logits.log_softmax(dim=-1).amax(dim=-1).tolist())
        return draw(logits, *options)

    for module in (pooled, plain_sampling):
        monkeypatch.setattr(module, "draw", recorded)
    # With two rows, a finished one is refilled while the other goes on, and a long reply's leftovers remain.
    for rows in (2, 5):
        monkeypatch.setattr(budgets, "MAX_ROWS", rows)
        drawn.clear()
        replies = Sampler(network, decoding(), stop_ids=stop_ids).sample(
            [Request(prompts[row], 0) for row in order]
        )
        if exact:
            assert replies == [plain[row] for row in order]
            # Paged sampling draws on the GPU, where no logits can be watched.
            if not paged_pool.suits(network):
                expected = torch.cat([scores[row] for row in order]).sort().values
                assert gap(sorted(drawn), expected) < 3 * rounding
        else:
            for row, reply in zip(order, replies, strict=True):
                assert_greedy(network, prompts[row], reply)
    with torch.no_grad():
        ours = reply_log_probabilities(network, list(map(Example, prompts, plain)))
    assert gap(ours, torch.cat(scores)) < 3 * rounding


def test_remembered_conversations_continue_as_if_read_again(model, network):
    chat = model.chat
    sampler = Sampler(network, decoding(max_new_tokens=4), stop_ids=chat.stop_ids, remember=True)
    first = [chat.prompt(text) for text in TEXTS[:2]]
    replies = sampler.sample([Request(prompt, 0) for prompt in first])
    second = [
        chat.follow_up(prompt + reply, text)
        for prompt, reply, text in zip(first, replies, TEXTS[2:], strict=True)
    ]
    read = []
    embedding = network.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, ids: read.append(ids[0].shape[1])):
        replies = sampler.sample([Request(prompt, 0) for prompt in second])
    for prompt, reply in zip(second, replies, strict=True):
        assert_greedy(network, prompt, reply)
    # An unknown family's cache is first measured, on a few tokens.
    assert (max(read) < max(map(len, second)) - 20) == (
        network.is_known and prefixes.attends_to_everything(network) and DEVICE != "cuda"
    )


def test_training_has_the_loss_and_gradients_of_plain_peft(model, network, rounding):
    examples = [Example.of(model.chat, TEXTS[row], TEXTS[3 - row], complete=bool(row)) for row in (0, 2)]
    settings = lora_settings(network, training())
    plain = as_if_trained(get_peft_model(network.model, LoraConfig(**settings)))
    try:
        with network.stock():
            expected = plain_loss(network, examples)
            slope = gradient(expected, plain)
    finally:
        plain.unload()
    with adapters.attached(network, LoraConfig(**settings)) as adapted:
        as_if_trained(adapted)
        trained = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
        # On a GPU the batch replays the graph of one with more tokens, after that of another shape.
        others = [examples[:1], [Example(e.prompt[1:], [*e.reply, 7]) for e in examples]]
        for oom_retries in range(4):
            gradients = Gradients(
                network, [examples, *others], trained, checkpointing=False, oom_retries=oom_retries
            )
            gradients.compute(others[0], seed=0)
            assert gap(gradients.compute(examples, seed=0), expected) < rounding
            # A vision tower's adapter gets no gradient.
            slopes = [parameter.grad.flatten() for parameter in trained if parameter.grad.any()]
            assert gap(torch.cat(slopes), slope) < 2 * rounding


def test_the_hook_suffix_and_switch_checks_pass(model, store, exact):
    hook = store.get(checks.check_hook("hook", model=model)).table
    assert hook["same_top_token"].all()
    assert hook["logit_difference"].max() < (1e-4 if exact else 0.1)
    assert store.get(checks.check_suffix("suffix", model=model)).table["swap_change"].max() < 1e-6
    tuned = model.treated_with(tune(model, rows=2))
    switch = store.get(checks.check_switch("switch", base=model, treated=[tuned])).table
    assert switch["change"].min() > 0.01
    assert switch["residue"].max() == 0
