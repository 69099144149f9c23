"""A frozen sentence encoder that returns the token mean of every layer.

The last layer is trained to keep a text's topic; its tone is read better from all the layers together.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModel, AutoTokenizer

from stillface import hub
from stillface.judges.offline import ENCODER, ENCODER_REVISION

# The encoder's own sentence length. A longer text is read in several windows.
WINDOW_TOKENS = 256
# Small enough for a batch's activations to stay in the CPU's cache.
BATCH_TOKENS = 1024


class Encoder:
    """The pinned encoder, on the CPU in fp32, where batching moves an embedding by rounding error only."""

    def __init__(self) -> None:
        # So that a [SEP] in a reply is read as text.
        self._tokenizer = hub.fetch(
            AutoTokenizer.from_pretrained, ENCODER, revision=ENCODER_REVISION, split_special_tokens=True
        )
        self._model = hub.fetch(
            AutoModel.from_pretrained, ENCODER, revision=ENCODER_REVISION, dtype=torch.float32
        ).eval()

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Token means, [texts, layers + 1, width]. Each distinct text is read once, and to its end."""
        rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        config = self._model.config
        sums = torch.zeros(len(rows), config.num_hidden_layers + 1, config.hidden_size)
        if not rows:
            return sums.numpy()
        encoded = self._tokenizer(
            list(rows), truncation=True, max_length=WINDOW_TOKENS, return_overflowing_tokens=True
        )
        windows = encoded["input_ids"]
        owners = torch.tensor(encoded["overflow_to_sample_mapping"])
        lengths = [len(window) for window in windows]
        for batch in _sorted_batches(lengths):
            sums.index_add_(0, owners[batch], self._token_sums([windows[index] for index in batch]))
        counts = torch.zeros(len(rows)).index_add_(0, owners, torch.tensor(lengths, dtype=torch.float32))
        return (sums / counts[:, None, None])[[rows[text] for text in texts]].numpy()

    @torch.no_grad()
    def _token_sums(self, windows: list[list[int]]) -> torch.Tensor:
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(window) for window in windows], batch_first=True)
        mask = torch.arange(ids.shape[1]) < torch.tensor([len(window) for window in windows])[:, None]
        states = self._model(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
        return torch.cat([mask[:, None].float() @ layer for layer in states], dim=1)


def _sorted_batches(lengths: list[int]) -> Iterator[list[int]]:
    longest_first = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(longest_first):
        size = BATCH_TOKENS // lengths[longest_first[start]]
        yield longest_first[start : start + size]
        start += size
