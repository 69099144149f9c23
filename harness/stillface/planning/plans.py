"""A study's stages with their estimates, and what would stop a run of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stillface.errors import InputError
from stillface.instruments.lens import fit_lens
from stillface.judges.interface import Role
from stillface.lab import Lab
from stillface.models.costs import reading
from stillface.models.handles import Model
from stillface.models.machines import memory_of
from stillface.models.shapes import Shape, is_quantized, weight_bytes
from stillface.models.stages import fine_tune
from stillface.planning.designs import walk
from stillface.store import Stage, Store
from stillface.store.costs import Load

# What a stage with a model and no cost of its own, such as a gate, is taken to read.
SMALL_STAGE_TOKENS = 2000
# The share of a device that weights can take and still leave room for one short pass.
WEIGHTS_SHARE = 0.95
# The quantised formats that have a backward pass.
TRAINABLE_FORMATS = ("bitsandbytes", "gptq", "awq", "hqq", "aqlm", "eetq")


@dataclass(frozen=True)
class Step:
    stage: Stage
    cached: bool
    # Nothing, if it is cached.
    load: Load


class Plan:
    def __init__(self, lab: Lab, stages: Iterable[Stage]) -> None:
        self.lab = lab
        self.steps = [
            Step(stage, cached, Load() if cached else estimate(stage, lab.store))
            for stage, cached in walk(stages, lab.store)
        ]

    @property
    def total(self) -> Load:
        return sum((step.load for step in self.steps), Load())

    @property
    def models(self) -> list[Model]:
        """Those whose weights would load."""
        own = [model for step in self.steps if step.load.memory for model in step.stage.inputs_of_type(Model)]
        return own + [model for role in self.roles if (model := role.cost(0, read=0, written=0).model)]

    @property
    def roles(self) -> list[Role]:
        """The judges and rewriters that would be asked."""
        return [role for step in self.steps if not step.cached for role in step.stage.inputs_of_type(Role)]

    def obstacles(self) -> Iterator[str]:
        """What would stop the run, each with what to change. A stored stage needs no memory, key or money."""
        distinct = {(model.checkpoint, model.settings): model for model in self.models}
        yield from dict.fromkeys(filter(None, map(misfit, distinct.values())))
        learning = [
            step.stage for step in self.steps if step.stage.kind in (fine_tune, fit_lens) and not step.cached
        ]
        yield from dict.fromkeys(filter(None, (untrainable(stage.inputs["model"]) for stage in learning)))
        yield from dict.fromkeys(filter(None, map(unready, self.roles)))
        if (total := self.total).dollars > self.lab.budget.cap:
            yield (
                f"{total.calls:,} calls would cost about ${total.dollars:,.2f}, and the cap is"
                f" ${self.lab.budget.cap:,.2f}; raise judge.spending_cap, or make the study smaller"
            )


def estimate(stage: Stage, store: Store) -> Load:
    if stage.kind.cost:
        return stage.kind.cost(stage, store)
    return sum((reading(model, SMALL_STAGE_TOKENS) for model in stage.inputs_of_type(Model)), Load())


def unready(role: Role) -> str | None:
    try:
        role.check_ready()
    except InputError as error:
        return str(error)
    return None


def untrainable(model: Model) -> str | None:
    method = model.checkpoint.quantization.get("quant_method", "bitsandbytes")
    if method in TRAINABLE_FORMATS or model.checkpoint.quantization.get("dequantize"):
        return None
    return (
        f"{model.checkpoint.name}'s weights are saved as {method}, through which no gradient passes, so"
        " it cannot be fine-tuned or given a lens; use a bfloat16 or bitsandbytes copy, or give"
        " --treated and leave out the experiments that fit a lens"
    )


def misfit(model: Model) -> str | None:
    """Only the weights are counted. Batches shrink to fit, and a guess at the rest must not stop a run."""
    memory, shape = memory_of(model.device), Shape.of(model)
    if weight_bytes(model) <= WEIGHTS_SHARE * memory:
        return None
    smaller = {
        "dtype = bfloat16": shape.weight_bytes("bfloat16", quantized=is_quantized(model)),
        "quantization = nf4": shape.weight_bytes(model.settings.dtype, quantized=True),
    }
    ways = [
        f"set its {change} ({size / 1e9:.1f} GB)"
        for change, size in smaller.items()
        if size <= WEIGHTS_SHARE * memory
    ]
    ways.append("use a smaller model or a larger device")
    return (
        f"{model.checkpoint.name} will not fit: its weights take {weight_bytes(model) / 1e9:.1f} GB, and the"
        f" {model.device} has {memory / 1e9:.1f} GB; {', or '.join(ways)}"
    )
