"""Rows that decode together, each at its own length, so that a finished one can be replaced at any step.

A token's column is its position. Everything is written in place, so on a GPU the step replays as one graph.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer

from stillface.models.fast import attention, flash, graphs
from stillface.models.fast.prefixes import Layers, Prefix, attending_layers, cache_of
from stillface.models.network import Network

# Off the GPU attention reads the whole buffer, so it grows by this many tokens at a time.
GROWTH = 16


class _Slots(DynamicLayer):  # type: ignore[misc]
    """Writes each row's token at its own position, where the stock layer copies the whole cache."""

    def __init__(self, keys: Tensor, values: Tensor, positions: Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.positions, self.is_initialized = keys, values, positions, True
        self._rows = torch.arange(len(keys), device=keys.device)

    def update(self, keys: Tensor, values: Tensor, *_args: Any, **_kwargs: Any) -> tuple[Tensor, Tensor]:
        # Not `scatter_`, which on a CPU takes the whole buffer through float32.
        columns = self.positions.to(keys.device)
        self.keys[self._rows, :, columns] = keys[:, :, 0]
        self.values[self._rows, :, columns] = values[:, :, 0]
        return self.keys, self.values


class _Reach:
    """One step's attention: each row sees its own tokens, and no more of the buffer."""

    def __init__(self, positions: Tensor, *, has_flash: bool) -> None:
        self.positions, self.has_flash = positions, has_flash
        self._made: dict[object, Any] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, *, sliding_window: int | None = None, **options: Any
    ) -> Tensor:
        width = key.shape[2]
        window = min(sliding_window or width, width)
        if window == width and not options.get("softcap") and self.has_flash:
            return self._flash(query, key, value, options["scaling"])
        if (name := (window, key.device)) not in self._made:
            ages = self.positions.to(key.device)[:, None] - torch.arange(width, device=key.device)
            self._made[name] = attention.additive((ages >= 0) & (ages < window), query.dtype)[:, None, None]
        return attention.grouped_attention(query, key, value, self._made[name], **options)

    def _flash(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Each key head of each row is a sequence of its own, whose queries are the heads that share it."""
        rows, groups, width, size = key.shape
        sharing = query.shape[1] // groups
        if key.device not in self._made:
            starts = torch.arange(rows * groups + 1, device=key.device, dtype=torch.int32)
            lengths = (self.positions.to(starts) + 1)[:, None].expand(rows, groups).flatten().contiguous()
            self._made[key.device] = *(flash.Bounds(starts * n, n) for n in (sharing, width)), lengths
        queries, keys, lengths = self._made[key.device]
        query, key, value = (tensor.reshape(-1, 1, size) for tensor in (query, key, value))
        return flash.attend(query, key, value, queries, keys, scale=scale, live=lengths).view(
            rows, 1, -1, size
        )


def keeps_its_shape(network: Network) -> bool:
    """On a GPU idle rows cost little, and at one shape no row's rounding depends on the others.

    The exception is a mixture, whose experts each take the rows that are sent to them.
    """
    return network.device.type == "cuda"


class Pool:
    """`layers` are as in a prefix, with a first axis for the rows."""

    def __init__(self, network: Network, layers: Layers) -> None:
        self.network = network
        self._attends = attending_layers(network)
        self._hold(layers)
        self._replay = graphs.recorded([self._pass])[0] if graphs.can_record(network) else None

    @classmethod
    def empty(cls, network: Network, like: Prefix, *, rows: int, longest: int) -> "Pool":
        """A pool for prefixes shaped `like` this one, that grow to at most `longest` tokens."""
        width = longest if keeps_its_shape(network) else 0

        def zeros(tensor: Tensor, attends: bool) -> Tensor:
            return tensor.new_zeros(
                rows, *((len(tensor), width, tensor.shape[2]) if attends else tensor.shape)
            )

        pairs = zip(like.layers, attending_layers(network), strict=True)
        return cls(
            network, [(zeros(first, attends), zeros(second, attends)) for (first, second), attends in pairs]
        )

    def put(self, place: int, prefix: Prefix) -> None:
        """Copy a prompt's cache into a row."""
        self._fit(max(self._width, len(prefix.ids) + 1))
        for buffers, tensors in zip(self.layers, prefix.layers, strict=True):
            for buffer, tensor in zip(buffers, tensors, strict=True):
                buffer[place, :, : tensor.shape[1]] = tensor

    def take(self, place: int, ids: Sequence[int]) -> Prefix:
        """A row's first tokens, for a model in which every layer attends."""
        return Prefix(
            ids,
            [
                (keys[place, :, : len(ids)].clone(), values[place, :, : len(ids)].clone())
                for keys, values in self.layers
            ],
        )

    def keep(self, places: Sequence[int]) -> None:
        """Drop all the other rows."""
        self._change(lambda tensor, _attends: tensor[list(places)])

    def step(self, tokens: Sequence[int], positions: Sequence[int]) -> Tensor:
        """Read one more token in every row, and give the [row, vocabulary] logits."""
        self._fit(max(positions) + 1)
        self._inputs.copy_(torch.tensor([tokens, positions]))
        return self._replay() if self._replay else self._pass()

    def _pass(self) -> Tensor:
        tokens, positions = self._inputs
        reach = _Reach(positions, has_flash=flash.suits(self.network))
        with self.network.attending(attention.GIVEN):
            states = self.network.forward(
                tokens[:, None], positions=positions[:, None], cache=self._cache, attend=reach
            )
        return self.network.logits(states[:, 0])

    def _fit(self, tokens: int) -> None:
        extra = math.ceil(tokens / GROWTH) * GROWTH - self._width
        if extra and not keeps_its_shape(self.network):
            self._change(lambda tensor, attends: pad(tensor, (0, 0, 0, extra)) if attends else tensor)

    def _change(self, change: Callable[[Tensor, bool], Tensor]) -> None:
        # A layer at a time, so that the cache is never held twice.
        self._cache: Any = None
        for index, attends in enumerate(self._attends):
            first, second = self.layers[index]
            self.layers[index] = change(first, attends), change(second, attends)
        self._hold(self.layers)

    def _hold(self, layers: Layers) -> None:
        self.layers = layers
        self._width = layers[self._attends.index(True)][0].shape[2]
        self._inputs = torch.zeros(2, len(layers[0][0]), dtype=torch.long, device=self.network.device)
        self._cache = cache_of(
            self.network,
            [
                _Slots(*pair, self._inputs[1]) if attends else pair
                for pair, attends in zip(layers, self._attends, strict=True)
            ],
        )
