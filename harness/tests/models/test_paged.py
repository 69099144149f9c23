"""Paged sampling. Its scheduler and pool are tested anywhere, and its kernels where Triton can run."""

import os
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from models import plain_kernels
from models.builds import DEVICE, RANDOM, as_if_trained, decoding, gap, generated, training
from models.test_sampling import sorted_definition
from peft import LoraConfig

from stillface.models import adapters, budgets
from stillface.models.fast.paged import pool, scheduler
from stillface.models.sampling import Request, Sampler
from stillface.models.targets import lora_settings

HAS_KERNELS = DEVICE == "cuda" or "TRITON_INTERPRET" in os.environ
needs_kernels = pytest.mark.skipif(not HAS_KERNELS, reason="it needs a GPU, or Triton's interpreter")
PROMPTS = [
    list(range(start, start + length)) for start, length in ((300, 40), (350, 17), (400, 2), (410, 40))
]


@pytest.fixture
def paged(monkeypatch):
    """The schedulers that have run."""
    monkeypatch.setattr(pool, "NARROW_WIDTHS", (4,))
    made, run = [], scheduler.Scheduler.run
    monkeypatch.setattr(scheduler.Scheduler, "run", lambda self, *told: made.append(self) or run(self, *told))
    monkeypatch.setattr(scheduler, "STEPS", 5)
    if DEVICE != "cuda":
        monkeypatch.setattr(pool, "suits", lambda _: True)
        monkeypatch.setattr(pool, "unsplit_products", nullcontext)
        monkeypatch.setattr(pool, "load_kernels", lambda: plain_kernels)
    return made


@pytest.mark.parametrize("family", RANDOM)
def test_greedy_replies_equal_generates(tiny, paged, monkeypatch, family):
    if DEVICE == "cuda" and "moe" in family:
        pytest.skip("in float32 its experts ask the host, so it is not paged")
    monkeypatch.setattr(budgets, "MAX_ROWS", 3)
    order = [(0, 20), (0, 3), (1, 20), (2, 7), (3, 20), (1, 1), (0, 20)]
    with tiny(family).open() as network:
        stop_ids = {generated(network, PROMPTS[3], stop_ids={0})[0][6]}
        plain = [generated(network, prompt, stop_ids=stop_ids, cap=20)[0] for prompt in PROMPTS]
        requests = [Request(PROMPTS[prompt], 0, cap) for prompt, cap in order]
        replies = Sampler(network, decoding(max_new_tokens=20), stop_ids=stop_ids).sample(requests)
    assert len(paged) == 1
    assert replies == [plain[prompt][:cap] for prompt, cap in order]


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
def test_greedy_replies_under_an_adapter_equal_generates(tiny, paged, family):
    model = tiny(family)
    targets = ["q_proj", "down_proj", *(["in_proj_a", "in_proj_qkv"] if family == "qwen3_5" else [])]
    with model.open() as network:
        base = generated(network, PROMPTS[0], stop_ids={0})[0]
        config = LoraConfig(**lora_settings(network, training(targets=targets, alpha=64)))
        with adapters.attached(network, config) as adapted:
            as_if_trained(adapted)
            plain = generated(network, PROMPTS[0], stop_ids={0})[0]
            (reply,) = Sampler(network, decoding(), stop_ids={0}).sample([Request(PROMPTS[0], 0)])
    assert len(paged) == 1
    assert reply == plain != base


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
def test_a_reply_is_the_same_among_few_in_a_narrower_step_and_after_being_dropped(
    tiny, paged, monkeypatch, family
):
    narrowest = 32 if DEVICE == "cuda" else 4
    monkeypatch.setattr(pool, "NARROW_WIDTHS", (2 * narrowest, narrowest))
    if DEVICE != "cuda":
        # A CPU's last bits depend on the number of rows, and that would rule the narrow steps out.
        monkeypatch.setattr(torch.Tensor, "equal", lambda one, other: torch.allclose(one, other, atol=1e-3))
    requests = [Request(PROMPTS[n // 3 % 4], n, 25 + 2 * (n % 12)) for n in range(3 * narrowest)]
    with tiny(family, dtype="bfloat16" if DEVICE == "cuda" else "float32").open() as network:
        settings = decoding(temperature=1, top_p=0.9, max_new_tokens=48)
        together = Sampler(network, settings, stop_ids=set()).sample(requests)
        few = Sampler(network, settings, stop_ids=set()).sample(requests[-narrowest:])
        monkeypatch.setattr(scheduler.Scheduler, "_pages_that_fit", lambda *_: 5 * narrowest)
        cramped = Sampler(network, settings, stop_ids=set()).sample(requests)
    assert (paged[0].pool.widths, paged[0].restarts) == ([narrowest, 2 * narrowest, 3 * narrowest], 0)
    assert paged[2].restarts > 0
    assert len(set(map(tuple, together))) == len(requests)
    assert (cramped, few) == (together, together[-narrowest:])
    assert not any(one._users.any() for one in paged)


def test_a_width_that_rounds_otherwise_is_not_used(tiny, paged, monkeypatch):
    with tiny("llama").open() as network:
        logits = network.logits
        monkeypatch.setattr(network, "logits", lambda states: logits(states) + 1e-3 * len(states))
        Sampler(network, decoding(), stop_ids=set()).sample([Request(PROMPTS[0], n) for n in range(8)])
    assert paged[0].pool.widths == [8]


@needs_kernels
@pytest.mark.parametrize(
    ("heads", "groups", "size", "window", "softcap"),
    [(8, 2, 128, None, None), (6, 2, 24, 21, 3.0), (2, 2, 256, 40, None)],
)
def test_attention_equals_its_definition(heads, groups, size, window, softcap):
    torch.manual_seed(0)
    positions = torch.tensor([0, 15, 16, -1, 70, 127], device=DEVICE)
    tables = torch.randperm(48, dtype=torch.int32, device=DEVICE).view(6, 8)
    for dtype, rounding in [(torch.float32, 1e-4), (torch.bfloat16, 0.02)][: 1 + (DEVICE == "cuda")]:
        inputs = [
            torch.randn(6, count, size, device=DEVICE, dtype=dtype) for count in (heads, groups, groups)
        ]
        caches = torch.randn(2, 48, groups, 16, size, device=DEVICE, dtype=dtype).repeat(2, 1, 1, 1, 1, 1)
        options = {
            "tables": tables,
            "positions": positions,
            "scaling": 0.3,
            "window": window,
            "softcap": softcap,
        }
        ours = pool.load_kernels().attend(*inputs, cache=caches[0], **options)
        assert gap(ours, plain_kernels.attend(*inputs, cache=caches[1], **options)) < rounding
        assert caches[0].equal(caches[1])


@needs_kernels
@pytest.mark.parametrize(("width", "length"), [(48, 5120), (4, 300)])
def test_a_narrow_product_equals_torchs_whatever_the_number_of_rows(width, length):
    torch.manual_seed(0)
    for dtype, rounding in [(torch.float32, 1e-4), (torch.bfloat16, 0.01)][: 1 + (DEVICE == "cuda")]:
        inputs, weight = (torch.randn(count, length, device=DEVICE, dtype=dtype) for count in (37, width))
        many, few = (pool.load_kernels().narrow_product(rows, weight) for rows in (inputs, inputs[18:21]))
        assert gap(many, plain_kernels.narrow_product(inputs.float(), weight.float())) < rounding
        assert many[18:21].equal(few)


@needs_kernels
@pytest.mark.parametrize(("heads", "key_heads", "key", "value"), [(3, 1, 128, 128), (4, 2, 24, 40)])
def test_the_recurrence_equals_its_definition_whenever_its_state_is_written(heads, key_heads, key, value):
    torch.manual_seed(0)
    normal, positions = partial(torch.randn, device=DEVICE), torch.tensor([0, 1, 6, -1, 7], device=DEVICE)
    states = normal(5, heads, key, value).repeat(2, 1, 1, 1, 1)
    pending = torch.zeros(5, heads, pool.PENDING_UPDATES, key + value + 16, device=DEVICE)
    options = {"log_scales": normal(heads) - 2, "rate_biases": normal(heads), "pending": pending}
    for _ in range(2 * pool.PENDING_UPDATES + 3):
        inputs = normal(5, 2 * key_heads * key + heads * value), normal(5, heads), normal(5, heads)
        ours, plain = (
            kernels.recur(*inputs, state=state, positions=positions, **options)
            for kernels, state in zip((pool.load_kernels(), plain_kernels), states, strict=True)
        )
        assert gap(ours, plain) < 1e-4
        positions += positions >= 0
    assert states[0, 3].equal(states[1, 3])


@needs_kernels
@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (0.7, 0, 0.9), (1, 5, 1), (1.5, 8, 0.6), (1, 99, 0.01)]
)
@pytest.mark.parametrize("varied", ["seeds", "positions"])
def test_draws_follow_the_sorted_definition(temperature, top_k, top_p, varied, monkeypatch):
    kernels, draws = pool.load_kernels(), 40_000 if DEVICE == "cuda" else 100
    monkeypatch.setattr(kernels, "BLOCK", 8)
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    logits, counts = np.random.default_rng(0).normal(size=21), torch.arange(draws, device=DEVICE)
    rows = torch.tensor(logits, dtype=torch.float32, device=DEVICE).expand(draws, -1)
    streams = {"seeds": 0 * counts + 2**62, "positions": 0 * counts + 7} | {varied: counts}
    shares = np.bincount(kernels.draw(rows, decoding(**settings), **streams).cpu(), minlength=21) / draws
    expected = sorted_definition(logits, **settings)
    # Four standard errors, which is no room at all for a token outside the nucleus.
    assert (np.abs(shares - expected) <= 4 * np.sqrt(expected * (1 - expected) / draws)).all()


@needs_kernels
@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_numbers_draw_no_token(temperature):
    logits = torch.tensor([[0, torch.nan], [torch.inf, 0], [-torch.inf, 0]], device=DEVICE)
    streams = dict.fromkeys(["seeds", "positions"], torch.arange(3, device=DEVICE))
    assert pool.load_kernels().draw(logits, decoding(temperature=temperature), **streams).tolist() == [
        -1,
        -1,
        1,
    ]
