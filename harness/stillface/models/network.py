"""The parts of a transformers decoder that the experiments touch, under one set of names."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from stillface.errors import InputError
from stillface.models import internals
from stillface.models.patches import replaced

# The families whose code we have read. Their attention has no term beyond a scale, a window and a soft cap,
# and their logits are the head's, capped. Only they take the fast paths.
KNOWN_FAMILIES = {"gemma2", "gemma3_text", "llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_5_text"}
# What the families call their list of blocks, and their final norm.
BLOCK_NAMES = ("layers", "h", "blocks")
NORM_NAMES = (
    "norm",
    "ln_f",
    "final_layer_norm",
    "final_layernorm",
    "embedding_norm",
    "norm_f",
    "final_norm",
    "layer_norm",
)


class _Finished(Exception):
    """Ends a forward pass after the last block that is wanted."""


class _Decoded:
    """Stands for a decoder's output, with nothing in it but the last states."""

    def __init__(self, states: Tensor) -> None:
        self.last_hidden_state = states

    def keys(self) -> list[str]:
        return ["last_hidden_state"]

    def __getitem__(self, _first: int | str) -> Tensor:
        return self.last_hidden_state

    def __getattr__(self, _name: str) -> None:
        return None


def _recomputed(
    forward: Callable[..., Any], device: torch.device, states: Tensor, /, *args: Any, **kwargs: Any
) -> Any:
    # Dropout is replayed only on the devices of the inputs, and the block before may be on another GPU.
    return checkpoint(forward, states.to(device), *args, use_reentrant=False, **kwargs)


class Network:
    """A loaded model, as `Model.open` gives it. `model` is transformers' own, and `blocks` its layers.

    Layer `i` is the residual stream as it leaves block `i`, before any final norm. `is_known` says that the
    family is one of `KNOWN_FAMILIES`, and that the fast paths are on.
    """

    def __init__(self, model: Any, *, fast: bool = True) -> None:
        self.model = model
        self.config = model.config.get_text_config()
        # Llama 4 gives the whole model as its decoder.
        self.decoder = getattr(model, "model", model) if model.get_decoder() is model else model.get_decoder()
        self.blocks: nn.ModuleList = self._part(BLOCK_NAMES)
        self.norm: Any = self._part(NORM_NAMES)
        self._stock_attention = internals.attention_implementation(self.config)
        self.fast = fast
        self.is_known = fast and self.config.model_type in KNOWN_FAMILIES
        # Why the fast paths were given up, if they were.
        self.fallback: str | None = None
        self.on_one_gpu = self.device.type == "cuda" and len({p.device for p in model.parameters()}) == 1
        # On the first device, and before any adapter.
        self.weight_bytes = sum(p.nbytes for p in model.parameters() if p.device == self.device)
        # The name changed between the transformers releases that we support.
        renamed = "cache" in inspect.signature(self.decoder.forward).parameters
        self._cache_argument = "cache" if renamed else "past_key_values"
        self.take_as_loaded()

    def take_as_loaded(self) -> None:
        """Accept the weights as they are now, so that `alteration` reports only later edits."""
        self._edits_at_loading = internals.count_weight_edits(self.model)

    def fall_back(self, reason: str) -> None:
        """From now on, run only transformers' own code."""
        self.fast, self.is_known, self.fallback = False, False, reason
        internals.set_attention_implementation(self.config, self._stock_attention)

    @property
    def is_hooked(self) -> bool:
        """Whether a user has attached a forward hook. transformers' own hooks do nothing here."""
        owners = (getattr(hook, "__module__", "") for hook in internals.forward_hooks(self.model))
        return any(not owner.startswith("transformers.") for owner in owners)

    def alteration(self) -> str | None:
        """What makes this another model than the one that was loaded."""
        if self.is_hooked:
            return "a hook is attached to the model"
        if any(hasattr(layer, "base_layer") for layer in self.model.modules()):
            return "an adapter is switched on"
        is_edited = internals.count_weight_edits(self.model) != self._edits_at_loading
        return "the model's weights were edited" if is_edited else None

    @property
    def head(self) -> nn.Linear:
        """The output layer, or unembedding."""
        return self.model.get_output_embeddings()

    @property
    def device(self) -> torch.device:
        """The input embeddings' device, where token ids must be."""
        return self.model.get_input_embeddings().weight.device

    @property
    def last_device(self) -> torch.device:
        """The final norm's. Some norms have no weights."""
        return next(self.norm.parameters(), self.head.weight).device

    @property
    def dtype(self) -> torch.dtype:
        """The activations' dtype."""
        return self.model.get_input_embeddings().weight.dtype

    @property
    def head_size(self) -> int:
        """The size of one attention head."""
        config = self.config
        return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads

    def padded(self, sequences: Sequence[Sequence[int]], *, left: bool = False) -> Tensor:
        """Rows filled out with 0. On the right, causality keeps pads from every real position."""
        rows = np.zeros((len(sequences), max(map(len, sequences))), dtype=np.int64)
        for row, sequence in zip(rows, sequences, strict=True):
            start = len(row) - len(sequence) if left else 0
            row[start : start + len(sequence)] = sequence
        return torch.from_numpy(rows).to(self.device)

    def forward(
        self,
        ids: Tensor,
        *,
        mask: Tensor | None = None,
        positions: Tensor | None = None,
        cache: Any = None,
        **options: Any,
    ) -> Tensor:
        """The last block's output after the final norm. The head is not run."""
        return self.decoder(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            use_cache=cache is not None,
            **{self._cache_argument: cache},
            **options,
        ).last_hidden_state

    def logits(self, normed: Tensor, *, head: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """From the final norm's output. `head` takes the place of the output layer's product."""
        normed = normed.to(self.head.weight.device)
        if not self.is_known:
            return self._own_logits(normed, head)
        logits, cap = (head or self.head)(normed), getattr(self.config, "final_logit_softcapping", None)
        return torch.tanh(logits / cap) * cap if cap else logits

    def _own_logits(self, normed: Tensor, head: Callable[[Tensor], Tensor] | None) -> Tensor:
        """Families scale or cap before and after the head, so the model's own code runs, less its decoder."""
        decoded = _Decoded(normed.reshape(1, -1, normed.shape[-1]))
        with ExitStack() as stack:
            stack.enter_context(replaced(self.decoder, "forward", lambda *_, **__: decoded))
            if head:
                stack.enter_context(replaced(self.head, "forward", head))
            logits = self.model(input_ids=self.padded([[0]]), use_cache=False).logits
        return logits.reshape(*normed.shape[:-1], -1)

    def decode(self, residual: Tensor) -> Tensor:
        """Logits from a residual state, through the model's own norm and head."""
        return self.logits(self.norm(residual.to(self.last_device, self.dtype)))

    @contextmanager
    def watching(self, layers: Sequence[int], read: Callable[[int, Tensor], None]) -> Iterator[None]:
        """Call `read(layer, states)` at each layer, and leave the pass, and the block, after the deepest."""

        def hook_for(layer: int) -> Callable[..., None]:
            def hook(_block: nn.Module, _inputs: Any, output: Tensor | tuple[Tensor, ...]) -> None:
                read(layer, output[0] if isinstance(output, tuple) else output)
                if layer == max(layers):
                    raise _Finished

            return hook

        with ExitStack() as hooks:
            for layer in set(layers):
                hooks.enter_context(self.blocks[layer].register_forward_hook(hook_for(layer)))
            try:
                yield
            except _Finished as finished:
                # Its frames hold the pass's activations, in a cycle that would wait for the collector.
                finished.__traceback__ = None

    def stock(self) -> AbstractContextManager[None]:
        """The model's attention as transformers ships it. Capture uses it: ours rounds scores to bf16."""
        return self.attending(self._stock_attention)

    @contextmanager
    def attending(self, kernel: str) -> Iterator[None]:
        """Inside the block, use the attention function that is registered with transformers as `kernel`."""
        before = internals.attention_implementation(self.config)
        internals.set_attention_implementation(self.config, kernel)
        try:
            yield
        finally:
            internals.set_attention_implementation(self.config, before)

    @contextmanager
    def recomputing(self, *, every: int = 1) -> Iterator[None]:
        """Of every so many blocks, keep only the input for the backward pass, and compute the rest again."""
        with ExitStack() as stack:
            for block in list(self.blocks)[::every]:
                forward = partial(_recomputed, block.forward, next(block.parameters()).device)
                stack.enter_context(replaced(block, "forward", forward))
            yield

    def _part(self, names: Sequence[str]) -> Any:
        for name in names:
            if hasattr(self.decoder, name):
                return getattr(self.decoder, name)
        raise InputError(f"{type(self.decoder).__name__} is not supported: it has none of {', '.join(names)}")
