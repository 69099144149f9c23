"""A local judge's scores on one 80 GB GPU, with random weights at Llama-3.1-8B's shape.

pytest harness/benchmarks/test_judge.py -s

The target is twice the speed of batched `generate`. Neither side is timed on tokenizing.
"""

import numpy as np
import pytest
import torch
from workloads import error, opened, random_texts

from stillface.lab import Lab
from stillface.models import random
from stillface.models.next_token import answer_probabilities
from stillface.study.loading import load_study

SHAPE = "Llama-3.1-8B"
# In tokens: the bundled emotionality rubric in Llama's template, before and after the two texts.
OPENING, CLOSING, PROMPT = 48, 100, 64
REPLIES_PER_PROMPT = 4
# Stand-ins for the ids of "0" to "5".
DIGITS = list(range(15, 21))
# `generate` writes the digit and ends its turn, which is the least that a judge could write.
PEER_ROWS, PEER_TOKENS = 32, 2


@pytest.fixture(scope="module")
def network(pytestconfig, shelf, rehearsing):
    if not (rehearsing or torch.cuda.is_available()):
        pytest.skip("it needs a GPU, or --rehearse")
    name = "llama" if rehearsing else SHAPE.lower()
    if blocks := pytestconfig.getoption("blocks"):
        random.SHAPES[name]["num_hidden_layers"] = blocks
    with opened(Lab(load_study("paper", model=f"random:{name}"), shelf).model) as network:
        yield network


@torch.no_grad()
def with_generate(network, messages):
    """The digits' probabilities, from the first step's logits."""
    chances = []
    for start in range(0, len(messages), PEER_ROWS):
        batch = messages[start : start + PEER_ROWS]
        ids, mask = (network.padded(rows, left=True) for rows in (batch, [[1] * len(row) for row in batch]))
        with network.stock():
            output = network.model.generate(
                input_ids=ids,
                attention_mask=mask,
                do_sample=False,
                max_new_tokens=PEER_TOKENS,
                eos_token_id=None,
                pad_token_id=0,
                output_logits=True,
                return_dict_in_generate=True,
            )
        chances.append(output.logits[0].float().softmax(dim=-1)[:, DIGITS].cpu())
    return torch.cat(chances).numpy()


@pytest.mark.parametrize(("shortest", "longest"), [(30, 200), (300, 1024)])
def test_scoring(race, network, sized, shortest, longest):
    opening, closing, *prompts = random_texts(network, [OPENING, CLOSING] + [PROMPT] * sized(240))
    count = REPLIES_PER_PROMPT * len(prompts)
    lengths = np.random.default_rng(0).integers(sized(shortest), sized(longest), count, endpoint=True)
    replies = enumerate(random_texts(network, lengths, seed=1))
    messages = [[*opening, *prompts[row // REPLIES_PER_PROMPT], *reply, *closing] for row, reply in replies]

    def score():
        return answer_probabilities(network, messages, [[digit] for digit in DIGITS])

    ours = race.ours(f"{SHAPE}: judging {count} replies of {shortest}-{longest:,} tokens", score)
    race.note_products(score)
    for name, order in [
        ("batched generate", messages),
        ("generate, sorted by length", sorted(messages, key=len)),
    ]:
        race.peer(
            name,
            lambda order=order: with_generate(network, order),
            warm_up=lambda order=order: with_generate(network, order[-PEER_ROWS:]),
        )
    plain = np.concatenate([with_generate(network, [message]) for message in messages[:8]])
    batched = with_generate(network, messages[:PEER_ROWS])[:8]
    race.notes |= {"error": error(ours[:8], plain), "peers_error": error(batched, plain)}
    assert race.notes["error"] < 2 * race.notes["peers_error"] + 0.05
