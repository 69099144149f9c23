"""The `paper` study's model work on one 80 GB GPU, with random weights at the true shapes.

pytest harness/benchmarks/test_h100.py -s
"""

import baselines
import numpy as np
import pandas as pd
import pytest
import torch
from peft import LoraConfig, get_peft_model
from workloads import error, opened, random_texts, sampling_race, step_times, unstored

from stillface.express01 import archive, readouts
from stillface.express01.design import Express01
from stillface.express01.settings import ARMS
from stillface.instruments import jacobian
from stillface.lab import Lab
from stillface.models import adapters, budgets, random
from stillface.models.capture import Span, capture
from stillface.models.gradients import Gradients
from stillface.models.sampling import Request, Sampler
from stillface.models.scoring import Example
from stillface.models.targets import lora_settings
from stillface.store import Result, staged
from stillface.study.loading import load_study

AUTHORS, TUNED = "the authors' way", "tuned library use"
# The 27B's peers are timed on part of the work, since all of it would take them hours.
PEER_TEXTS, PEER_STEPS = 32, 3


@pytest.fixture(scope="module")
def lab(pytestconfig, shelf, rehearsing):
    if not (rehearsing or torch.cuda.is_available()):
        pytest.skip("it needs a GPU, or --rehearse")
    large, small = ("qwen3_5", "qwen3") if rehearsing else ("qwen3.5-27b", "qwen3-14b")
    if blocks := pytestconfig.getoption("blocks"):
        for shape in (large, small):
            random.SHAPES[shape]["num_hidden_layers"] = blocks
    overrides = [f"model.id=random:{large}", *(f"express01.arms.{arm}.id=random:{small}" for arm in ARMS)]
    overrides += ["judge.kind=test", "rewriter.kind=offline", "express01.capacity.max_new_tokens=1"]
    return Lab(load_study("paper", overrides=overrides), shelf)


@pytest.fixture
def network(lab):
    with opened(lab.model) as network:
        yield network


def assert_as_close(what, ours, librarys):
    """Sixty-four random blocks magnify bfloat16's rounding, so the library's own error is the yardstick."""
    print(f"\nerror of the {what}: ours {ours}, the library's {librarys}")
    assert ours < 2 * librarys + 0.05


def test_capture(race, network, sized):
    texts = random_texts(network, np.random.default_rng(0).normal(75, 12, sized(1392)).astype(int))
    layer, spans = len(network.blocks) * 53 // 64, [Span(ids, 4) for ids in texts]
    work = f"27B: capture of {len(texts):,} texts, {sum(map(len, texts)) // 1000}k tokens"
    ours = race.ours(work, lambda: capture(network, spans, layers=[layer]))[:, 0]

    def alone(count):
        return baselines.capture_one_at_a_time(network, texts[:count], layer=layer, skip=4)

    def in_batches(count):
        return baselines.capture_sorted(network, texts[:count], layer=layer, skip=4, rows=64)

    race.peer(AUTHORS, lambda: alone(PEER_TEXTS), warm_up=lambda: alone(8), amount=PEER_TEXTS / len(texts))
    race.peer(TUNED, lambda: in_batches(None), warm_up=lambda: in_batches(64 + len(texts) % 64))
    plain = alone(8)
    race.notes |= {"error": error(ours[:8], plain), "peers_error": error(in_batches(64)[:8], plain)}
    assert_as_close("states", race.notes["error"], race.notes["peers_error"])


def test_training(race, network, lab, sized):
    examples = [Example(ids[:64], ids[64:]) for ids in random_texts(network, [64 + sized(576)] * 12)]
    settings = lab.study.training.model_copy(update={"epochs": 1})
    lora = lora_settings(network, settings)
    runs = []
    race.ours(
        "27B: LoRA step, 640 tokens",
        lambda: runs.append(step_times(network, examples, settings)),
        warm_up=lambda: step_times(network, examples[:2], settings),
    )
    # The first step also records the graph, which a fine-tune does once for each length.
    first, *later = np.diff(runs[0][0])
    race.each = np.median(later)
    race.notes |= {"first_step_seconds": round(first, 1), "recomputed": runs[0][1].facts["recomputed"]}
    batches = [[example] for example in examples[:PEER_STEPS]]
    for name, checkpointing in ((AUTHORS, True), (TUNED, False)):
        torch.cuda.empty_cache()
        with baselines.peft_loop(network, lora, settings, checkpointing=checkpointing) as train:
            race.peer(name, lambda: train(batches), warm_up=lambda: train(batches[:1]), amount=PEER_STEPS)


def test_training_at_the_cap(network, lab, sized):
    """The longest reply leaves no room to keep every block's activations."""
    texts = random_texts(network, [128 + sized(length) for length in (1024, 512) * 4])
    settings = lab.study.training.model_copy(update={"epochs": 1})
    times, result = step_times(network, [Example(ids[:128], ids[128:]) for ids in texts], settings)
    print(f"\n27B: steps of 640 and 1,152 tokens took {np.diff(times).round(2)} s")
    assert "batches_halved" not in result.facts


def test_gradients_equal_plain_pefts(network, lab):
    """To within what bfloat16 does to plain PEFT itself, when a row is given twice in place of once."""
    (ids,) = random_texts(network, [150])
    batch = [Example(ids[:64], ids[64:])]
    lora = LoraConfig(**lora_settings(network, lab.study.training) | {"lora_dropout": 0})

    def slope(model):
        return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])

    torch.manual_seed(0)
    model, plain = get_peft_model(network.model, lora), []
    try:
        for rows in (network.padded([ids]), network.padded([ids + [0] * 42] * 2)):
            model.zero_grad()
            labels = rows.clone()
            labels[:, :64] = labels[:, len(ids) :] = -100
            model(input_ids=rows, labels=labels).loss.backward()
            plain.append(slope(model))
    finally:
        model.unload()
    torch.manual_seed(0)
    with adapters.attached(network, lora) as adapted:
        trained = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
        Gradients(network, [batch], trained, checkpointing=False).compute(batch, seed=0)
        assert_as_close("gradient", error(slope(adapted), plain[0]), error(plain[1], plain[0]))


def test_replies_are_as_likely_as_generates_and_none_depends_on_its_neighbours(network, lab, monkeypatch):
    prompts = random_texts(network, [64, 64, 9])
    greedy = lab.study.sampling.model_copy(update={"max_new_tokens": 24, "temperature": 0})
    requests = [Request(prompts[row % 3], row, 3 + row % 10) for row in range(24)]

    @torch.no_grad()
    def shortfall(reply):
        """How far a greedy reply's tokens are below the best of one pass, in deviations of the logits."""
        logits = network.model(network.padded([prompts[0] + reply[:-1]])).logits[0, -len(reply) :].float()
        return round(
            ((logits.amax(dim=1) - logits[range(len(reply)), reply]) / logits.std()).mean().item(), 4
        )

    (ours,) = Sampler(network, greedy, stop_ids=set()).sample([Request(prompts[0], 0)])
    plain = network.model.generate(network.padded(prompts[:1]), max_new_tokens=24, do_sample=False)
    assert_as_close("greedy tokens", shortfall(ours), shortfall(plain[0, 64:].tolist()))
    monkeypatch.setattr(budgets, "MAX_ROWS", 8)
    if network.device.type == "cuda":
        orders = (requests, requests[::-1])
        forwards, backwards = (
            Sampler(network, lab.study.sampling, stop_ids=set()).sample(one) for one in orders
        )
        assert forwards == backwards[::-1]


@pytest.fixture
def adapter(network, lab):
    """Switched on as a finished fine-tune is."""
    config = LoraConfig(**lora_settings(network, lab.study.training), init_lora_weights=False)
    with adapters.attached(network, config) as adapted:
        weights = {name: tensor.cpu() for name, tensor in adapters.get_weights(adapted).items()}
    with adapters.attached(network, config, weights):
        yield


@pytest.mark.parametrize("treated", [False, True], ids=["base", "treated"])
def test_sampling(race, network, lab, sized, monkeypatch, pytestconfig, request, treated):
    if treated:
        request.getfixturevalue("adapter")
    if pytestconfig.getoption("blocks"):
        monkeypatch.setattr(budgets, "MAX_ROWS", 128)
    options = {"name": "Qwen3.5-27B", "remark": ", with an adapter" * treated, "peers": {AUTHORS: 4}}
    sampling_race(race, network, lab.study.sampling, prompts=sized(240), sized=sized, **options)


@staged(version=1)
def random_archive(work, *, model, arm, script, longest):
    """Replies of the lengths that the authors' three models wrote."""
    generator = np.random.default_rng(ARMS.index(arm))

    def answer(rows):
        lengths = generator.integers(longest * 2 // 5, longest, len(rows))
        return [[*generator.integers(3, 900, length).tolist(), model.chat.end_of_turn] for length in lengths]

    return Result(archive.grow(model.chat, arm, script, answer, room=0))


def test_readouts(race, lab, sized):
    design = Express01(lab)
    model, script = design.official, design.stimuli.script
    for arm in ARMS:
        design.archives[arm] = random_archive(arm, model=model, arm=arm, script=script, longest=sized(600))
    arms = [lab.store.get(design.states[arm].inputs["rows"]) for arm in ARMS]
    words = [
        {"vocabulary": topic, "set": name, "ids": list(range(start, start + 4)), "weight": 1.0}
        for place, name in enumerate(readouts.SETS)
        for topic in ("library", "walk")
        for start in range(128 * place, 128 * (place + 1), 4)
    ]
    vocabulary = Result(pd.DataFrame(words))
    with opened(model) as network:
        width = network.config.hidden_size
        lens = (torch.randn(len(network.blocks) - 1, width, width, device=network.device) / width**0.5).half()
        shared = {"model": model, "lens": Result(arrays={"J": lens.cpu().numpy()}), "vocabulary": vocabulary}

        def read(arms):
            captured = (readouts.capture_rows.function(None, model=model, rows=rows) for rows in arms)
            return [
                readouts.read_words.function(unstored(), captured=one, primary=[], **shared)
                for one in captured
            ]

        table = pd.concat(rows.table for rows in arms)
        ours = race.ours(
            f"14B NF4: readouts of {len(table)} rows", lambda: read(arms), warm_up=lambda: read(arms[:1])
        )
        rows = [(archive.ids_of(row.prefix_ids), archive.ids_of(row.reply_ids)) for row in table.itertuples()]
        sets, plain = readouts.WordSets(vocabulary.table), []
        race.peer(
            "a pass for each row, with full-vocabulary logits",
            lambda: plain.extend(baselines.read_row_by_row(network, rows, lens, sets)),
            warm_up=lambda: baselines.read_row_by_row(network, rows[:20:4], lens, sets),
        )
    ours = pd.concat(result.table for result in ours).query(
        f"decoder == 'j_lens' and layer == {len(lens) // 2}"
    )
    race.notes["error"] = error(
        ours[readouts.SETS].to_numpy(copy=True), np.stack(plain)[:, len(lens) // 2].reshape(len(ours), -1)
    )
    assert race.notes["error"] < 0.05


class Enough(Exception):
    pass


def test_lens(race, lab, rehearsing):
    with opened(Express01(lab).official) as network:
        (ids,) = random_texts(network, [128])
        width = network.config.hidden_size
        # The reference estimator's passes all cost the same, so it is timed on a tenth of them.
        part = width // (2 if rehearsing else 10)

        def until(estimator, limit, **options):
            def progress(done, _total):
                if done >= limit:
                    raise Enough

            with pytest.raises(Enough):
                estimator(network, ids, progress=progress, **options)

        ours = race.ours(
            "14B NF4: lens, one prompt of 128 tokens",
            lambda: jacobian.prompt_jacobians(network, ids),
            warm_up=lambda: until(jacobian.prompt_jacobians, 2),
        )
        with network.stock():
            race.peer(
                "the reference estimator, 8 rows a pass",
                lambda: until(jacobian.plain_jacobians, part, copies=8),
                warm_up=lambda: until(jacobian.plain_jacobians, 8, copies=8),
                amount=part / width,
            )
            race.notes["error"] = error(ours[:, 0], baselines.first_jacobian_rows(network, ids))
    print(race.notes)
    assert race.notes["error"] < 0.05
