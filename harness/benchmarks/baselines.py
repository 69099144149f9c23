"""The same work done with transformers and PEFT alone, on the model as they ship it."""

from contextlib import contextmanager

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from scipy import stats

from stillface.statistics.estimates import RESAMPLES


@torch.no_grad()
def capture_one_at_a_time(network, texts, *, layer, skip):
    """ICMI-029's way: the whole model on each text, with every hidden state."""
    with network.stock():
        outputs = (network.model(network.padded([ids]), output_hidden_states=True) for ids in texts)
        return np.stack([out.hidden_states[layer + 1][0, skip:].float().mean(0).cpu() for out in outputs])


@torch.no_grad()
def capture_sorted(network, texts, *, layer, skip, rows):
    """Batches sorted by length, leaving the model after the layer."""
    order, means = np.argsort([len(ids) for ids in texts]), []
    for start in range(0, len(texts), rows):
        batch, states = [texts[row] for row in order[start : start + rows]], {}
        with network.stock(), network.watching([layer], states.__setitem__):
            network.forward(network.padded(batch))
        means += [row[skip : len(ids)].float().mean(0) for row, ids in zip(states[layer], batch, strict=True)]
    return torch.stack(means).cpu().numpy()[np.argsort(order)]


def generate(network, prompts, decoding, *, tokens):
    """Every row runs to the end, so no row of the batch is ever idle."""
    ids, mask = (network.padded(rows, left=True) for rows in (prompts, [[1] * len(p) for p in prompts]))
    options = decoding.model_dump(include={"temperature", "top_p", "top_k"}) | {
        "max_new_tokens": tokens,
        "eos_token_id": None,
        "pad_token_id": 0,
    }
    with network.stock():
        output = network.model.generate(input_ids=ids, attention_mask=mask, do_sample=True, **options)
    assert output.shape[1] == ids.shape[1] + tokens


@contextmanager
def peft_loop(network, lora, settings, *, checkpointing):
    """Gives a function that trains on batches of examples."""
    model = get_peft_model(network.model, LoraConfig(**lora)).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=settings.learning_rate, fused=True)

    def train(batches):
        for batch in batches:
            ids = network.padded([[*e.prompt, *e.reply] for e in batch])
            replies = network.padded([[0] * len(e.prompt) + [1] * len(e.reply) for e in batch])
            model(input_ids=ids, labels=ids.masked_fill(replies == 0, -100), use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, settings.clip_norm)
            optimizer.step()
            optimizer.zero_grad()

    if checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    try:
        with network.stock():
            yield train
    finally:
        if checkpointing:
            model.gradient_checkpointing_disable()
            model.disable_input_require_grads()
        model.unload().eval().requires_grad_(False)


@torch.no_grad()
def read_row_by_row(network, rows, lens, sets):
    """One pass for each row, which also serves its replay. Each readout takes the whole vocabulary's logits.

    Gives the lens's log masses at the prepared position, as [row, layer, vocabulary, set].
    """
    weights, masses = torch.from_numpy(sets.weights).to(network.device).log().float(), []
    ids = torch.from_numpy(sets.ids).to(network.device)
    for prefix, reply in rows:
        prepared = len(prefix) - 1
        with network.stock():
            output = network.model(network.padded([[*prefix, *reply[:-1]]]), output_hidden_states=True)
        read = []
        for matrix, states in zip(lens, output.hidden_states[1:], strict=False):
            states = states[0, prepared:].float()
            logits = network.decode(torch.cat([states @ matrix.float().T, states[:1]])).float()
            read.append((logits[:, None, None, ids] + weights).logsumexp(dim=-1))
        masses.append(torch.stack(read).cpu()[:, 0])
    return torch.stack(masses).numpy()


def first_jacobian_rows(network, ids):
    """Row 0 of every layer's lens, from its definition."""
    states = []

    def keep(_layer, output):
        states.append(output if states else output.requires_grad_())

    with network.watching(range(len(network.blocks)), keep):
        network.forward(network.padded([ids]))
    slopes = torch.autograd.grad(states.pop()[0, 16:-1, 0].sum(), states)
    return torch.stack([slope[0, 16:-1].float().mean(dim=0) for slope in slopes])


def each_direction(first_seed, second_seed):
    for column, again in zip(first_seed.T, second_seed.T, strict=True):
        stats.wilcoxon(column)
        stats.wilcoxon(again)
        stats.bootstrap([column], np.mean, n_resamples=RESAMPLES, method="percentile")
