"""How likely a model is to open its reply with each of a few short answers, without sampling.

The passes are those of `capture`, so what the prompts share, such as a rubric's opening, is read once and
nothing is padded. The output head runs only on the positions that predict an answer. Answers of one token
cost one forward pass for each prompt.
"""

from collections.abc import Sequence

import numpy as np
import torch

from stillface.models.capture import Span, capture
from stillface.models.network import Network
from stillface.store import Work

# Rows of logits held at once: 0.25 GB in float32 with the largest vocabularies.
ROWS_PER_DECODE = 256


@torch.no_grad()
def next_token_probabilities(
    network: Network, sequences: Sequence[Sequence[int]], tokens: Sequence[int], *, work: Work | None = None
) -> np.ndarray:
    """[sequence, token]: the probability, out of the whole vocabulary, that this token comes next."""
    states = capture(network, list(map(Span, sequences)), layers=[len(network.blocks) - 1], work=work)
    chunks = torch.from_numpy(states[:, 0]).split(ROWS_PER_DECODE)
    wanted = [network.decode(chunk).float().softmax(dim=-1)[:, list(tokens)].cpu() for chunk in chunks]
    return torch.cat(wanted).double().numpy()


def answer_probabilities(
    network: Network,
    prompts: Sequence[Sequence[int]],
    answers: Sequence[Sequence[int]],
    *,
    work: Work | None = None,
) -> np.ndarray:
    """[prompt, answer]: the probability that the reply opens with this answer, and not with a longer one.

    Many tokenizers write 10 as "1" and "0". The probability of 10 is then taken out of that of 1.
    """
    options = [tuple(answer) for answer in answers]
    stems = sorted({option[:length] for option in options for length in range(len(option))})
    tokens = sorted({token for option in options for token in option})
    sequences = [[*prompt, *stem] for prompt in prompts for stem in stems]
    steps = next_token_probabilities(network, sequences, tokens, work=work).reshape(
        len(prompts), len(stems), -1
    )
    found: dict[tuple[int, ...], np.ndarray] = {}
    for option in sorted(options, key=len, reverse=True):
        path = [
            steps[:, stems.index(option[:place]), tokens.index(token)] for place, token in enumerate(option)
        ]
        longer = [chance for other, chance in found.items() if other[: len(option)] == option]
        found[option] = np.prod(path, axis=0) - sum(longer)
    return np.stack([found[option] for option in options], axis=1)
