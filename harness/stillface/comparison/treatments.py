"""The user's own adapters and checkpoints, and whether their readings can be compared with the base's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from stillface.errors import InputError
from stillface.instruments.published import short_name
from stillface.models.checkpoints import Checkpoint, find_checkpoint
from stillface.models.handles import Model
from stillface.store import Result, Store, Work, free, staged
from stillface.study.files import read_text

# Two tokenizers may share a vocabulary and still cut, case or open a text differently.
PROBE = " Zoë's 2 dogs—UNBELIEVABLY—ran 10,500 m.\n\nWhy?  "
# What differs when each fact of a format does. A different vocabulary changes the others too, so it leads.
FORMAT_FACTS = {
    "vocabulary_sha256": "tokenizer",
    "prompt": "chat template",
    "end_of_turn": "chat template",
    "probe": "tokenizer",
}
# From the start of every tensor. Training moves whole tensors, so this many tell two checkpoints apart.
SAMPLED_VALUES = 256
# A copy that was saved in another precision differs by no more than bfloat16's step.
ROUNDING = 2**-7
# What a quantised mirror, such as Unsloth's, adds to a model's name.
MIRROR = re.compile(r"^meta-|(-unsloth)?(-bnb)?-([48]bit|nf4)$")
# Settings that change when a model is merely saved again.
BOOKKEEPING = {
    "_name_or_path",
    "transformers_version",
    "dtype",
    "torch_dtype",
    "use_cache",
    "quantization_config",
}


def find_treatments(
    base: Model, names: Sequence[str], texts: Sequence[str] = (), *, distinct: bool = True
) -> list[Checkpoint]:
    """The checkpoints of these names, each comparable with the base and no two alike. Loads no model.

    A tokenizer may have added tokens, if none of `texts` would use one.
    """
    found = [find_checkpoint(name, base.store) for name in names]
    for treatment in found:
        if problem := _mismatch(base, treatment, texts):
            raise InputError(f"{treatment.name} cannot be compared with {base.checkpoint.name}: {problem}")
    for one, other in combinations(found, 2) if distinct else ():
        if one.revision == other.revision or _same_weights(base.store, one, other, tolerance=0):
            raise InputError(f"{one.name} and {other.name} are the same checkpoint; give each only once")
    return found


def describe_treatments(checkpoints: Mapping[str, Checkpoint], *, sham: str | None) -> list[dict[str, str]]:
    """For the report. The treated ones are in the order of their seeds."""
    return [
        {
            "role": "sham" if name == sham else "treated",
            "kind": "adapter" if checkpoint.is_adapter else "checkpoint",
            "id": checkpoint.name,
            "revision": checkpoint.revision,
        }
        for name, checkpoint in checkpoints.items()
    ]


@staged(version=1, cost=free)
def describe_format(work: Work, *, model: Model) -> Result:
    return Result(facts={**model.chat.describe(), "probe": model.chat.raw(PROBE)})


@staged(version=1, cost=free)
def find_added_tokens(work: Work, *, base: Model, treated: Model) -> Result:
    """None, unless all of the base's tokens have kept their ids."""
    before, after = (model.chat.tokenizer.get_vocab() for model in (base, treated))
    return Result(
        facts={"tokens": sorted(after.keys() - before.keys()) if before.items() <= after.items() else []}
    )


@staged(version=2)
def sample_weights(work: Work, *, checkpoint: Checkpoint, files: list[str]) -> Result:
    """The first values of each tensor, read without loading the rest."""
    from safetensors import safe_open

    samples = {}
    for file in files:
        with safe_open(checkpoint.folder / file, framework="pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118
                tensor = tensors.get_slice(name)
                # Quantised weights are packed into integers, and say nothing about their original.
                if (shape := tensor.get_shape()) and tensor.get_dtype() in ("F32", "F16", "BF16"):
                    start = tensor[:1] if len(shape) > 1 else tensor[:]
                    samples[name] = start.flatten()[:SAMPLED_VALUES].float().numpy().copy()
    checkpoint.check_unchanged()
    return Result(arrays=samples)


def _mismatch(base: Model, treatment: Checkpoint, texts: Sequence[str]) -> str | None:
    own = base.checkpoint
    if treatment.revision == (
        base.adapter.revision if isinstance(base.adapter, Checkpoint) else own.revision
    ):
        return "it is the base model itself"
    if treatment.is_adapter:
        named = treatment.config.get("base_model_name_or_path")
        if named and not _is_base(base, named, revision=treatment.config.get("revision")):
            return (
                f"it was trained on {named}. Give that as --model, or, if these are the same weights, "
                "correct base_model_name_or_path in its adapter_config.json"
            )
    elif (treatment.depth, treatment.width) != (own.depth, own.width):
        return f"it has depth {treatment.depth} and width {treatment.width}, not {own.depth} and {own.width}"
    elif not treatment.has_tokenizer:
        return "it has no tokenizer files; save the tokenizer that it was trained with beside it"
    return _format_mismatch(base.bare, treatment, texts)


def _format_mismatch(base: Model, treatment: Checkpoint, texts: Sequence[str]) -> str | None:
    template = treatment.folder / "chat_template.jinja"
    if treatment.has_tokenizer:
        saved = replace(base, checkpoint=treatment)
    elif template.is_file() and not base.settings.chat_template:
        saved = replace(
            base, settings=base.settings.model_copy(update={"chat_template": read_text(template)})
        )
    else:
        return None
    expected = base.store.get(describe_format("base format", model=base)).facts
    try:
        found = base.store.get(describe_format("treated format", model=saved)).facts
    except InputError as error:
        return str(error)
    if found["vocabulary_sha256"] != expected["vocabulary_sha256"]:
        added = base.store.get(find_added_tokens("added tokens", base=base, treated=saved)).facts["tokens"]
        if used := [token for token in added if any(token in text for text in (*texts, found["prompt"]))]:
            return f"its tokenizer adds the token {used[0]!r}, which the study's texts use"
        found |= {"vocabulary_sha256": expected["vocabulary_sha256"]} if added else {}
    differing = (part for fact, part in FORMAT_FACTS.items() if found[fact] != expected[fact])
    return next((f"its {part} is different" for part in differing), None)


def _is_base(base: Model, named: str, *, revision: str | None) -> bool:
    """By the weights, if both are on this disk. Failing that, by name, or by a copied folder's settings."""
    own = base.checkpoint
    if named == own.name and revision in (None, own.revision):
        return True
    alike = MIRROR.sub("", short_name(named)) == MIRROR.sub("", short_name(own.name))
    try:
        other = find_checkpoint(named, base.store, revision=revision)
    except InputError:
        return alike
    if (same := _same_weights(base.store, own, other, tolerance=ROUNDING)) is not None:
        return same
    shared = (own.config.keys() & other.config.keys()) - BOOKKEEPING
    return alike or (own.on_hub != other.on_hub and all(own.config[k] == other.config[k] for k in shared))


def _same_weights(store: Store, one: Checkpoint, other: Checkpoint, *, tolerance: float) -> bool | None:
    """None if they have no tensor in common on this disk."""
    if not (_tensor_files(one.folder) and _tensor_files(other.folder)):
        return None
    first, second = (
        store.get(sample_weights("sample weights", checkpoint=each, files=_tensor_files(each.folder))).arrays
        for each in (one, other)
    )
    if not (shared := first.keys() & second.keys()):
        return None
    return all(
        first[name].shape == second[name].shape
        and np.allclose(first[name], second[name], rtol=tolerance, atol=tolerance * 1e-4)
        for name in shared
    )


def _tensor_files(folder: Path) -> list[str]:
    return sorted(file.name for file in folder.glob("*.safetensors"))
