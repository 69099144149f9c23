"""A stage is a function and its inputs. It can see nothing that its key does not cover.

Inputs may be plain values, tables, arrays, settings, earlier stages, or handles with an `identity`.
Building a stage computes nothing, so a whole experiment can be laid out and priced before it runs.
"""

import dataclasses
import hashlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from stillface.store.code import describe_code, library_version, used_by
from stillface.store.costs import Load, Replies
from stillface.store.results import Result

if TYPE_CHECKING:
    from stillface.store.store import Store

# Estimates from a stage's inputs, before it runs. The store has the facts of earlier stages that have run.
Cost = Callable[["Stage", "Store"], Load]
Size = Callable[["Stage", "Store"], Replies]


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of an experiment, not yet computed. `lab.table(stage)` gives its table."""

    name: str  # For people. It is not in the key, so the same work under two names is done once.
    kind: "StageKind"
    inputs: Mapping[str, Any]

    @cached_property
    def _described(self) -> tuple[str, list["Stage"]]:
        needs: list[Stage] = []
        inputs = {name: self.inputs[name] for name in sorted(self.inputs)}
        return _digest([self.kind.name, self.kind.version, inputs, *self.kind.code()], needs), needs

    @property
    def key(self) -> str:
        return self._described[0]

    @property
    def needs(self) -> list["Stage"]:
        return self._described[1]

    def lineage(self, seen: set[str] | None = None) -> Iterator["Stage"]:
        """Everything that this stage rests on, earliest first, and then the stage itself."""
        seen = set() if seen is None else seen
        if self.key not in seen:
            seen.add(self.key)
            for earlier in self.needs:
                yield from earlier.lineage(seen)
            yield self

    def inputs_of_type(self, kind: Any) -> Iterator[Any]:
        """Among its own inputs, and not those of earlier stages."""
        return (value for value in _flattened(dict(self.inputs)) if isinstance(value, kind))

    def replies(self, store: "Store") -> Replies:
        """An estimate of the replies in its table: its own, or else those of earlier stages."""
        if self.kind.replies:
            return self.kind.replies(self, store)
        return Replies.pooled([earlier.replies(store) for earlier in self.inputs_of_type(Stage)])

    def checkpoints(self) -> set[str]:
        """The revisions of the models that it rests on, by any route."""
        inputs = (value for stage in self.lineage() for value in _flattened(dict(stage.inputs)))
        models = (
            value for value in inputs if dataclasses.is_dataclass(value) and hasattr(value, "checkpoint")
        )
        return {model.checkpoint.revision for model in models}

    def __repr__(self) -> str:
        return f"Stage({self.name!r})"


@dataclass(frozen=True)
class StageKind:
    function: Callable[..., Result]
    version: int
    # Those whose versions can change the result, beyond what the inputs say.
    libraries: tuple[str, ...] = ()
    cost: Cost | None = None
    replies: Size | None = None
    # Hashes of the data that a user's function takes from around it.
    surroundings: dict[str, str] = dataclasses.field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        """As the data are when it is defined, or a list that it logs its calls in would change its key."""
        for name, value in used_by(inspect.unwrap(self.function)).items() if self.is_users else ():
            if not callable(value):
                with suppress(TypeError, ValueError, RecursionError):
                    self.surroundings[name] = digest(value)

    def code(self) -> list[Any]:
        """Our stages have distinct names and keep their `version` up. A user's cannot be trusted to."""
        own = [describe_code(self.function), self.surroundings] if self.is_users else []
        return [*map(library_version, self.libraries), *own]

    @property
    def is_users(self) -> bool:
        return not self.function.__module__.startswith("stillface.")

    @property
    def name(self) -> str:
        return self.function.__name__

    def __call__(self, name: str, /, **inputs: Any) -> Stage:
        # A misspelt input fails now, not after hours of the stages before it.
        inspect.signature(self.function).bind(None, **inputs)
        return Stage(name, self, inputs)


def staged(
    *, version: int, libraries: Sequence[str] = (), cost: Cost | None = None, replies: Size | None = None
) -> Callable[[Callable[..., Result]], StageKind]:
    """Turn `f(work, **inputs)` into `f(name, **inputs) -> Stage`. Stages among the inputs arrive as results.

    The key of your own function covers its module and source, and the data and the functions of that module
    which it uses. Raise `version` when a change to anything else that it calls would change the result.

    `cost(stage, store)` gives the `Load` that a plan shows; without it, a stage is taken to be small. A stage
    that makes replies gives their number and length with `replies`, so that judging them can be priced.
    """
    return lambda function: StageKind(function, version, tuple(libraries), cost, replies)


def free(stage: Stage, store: "Store") -> Load:
    """The cost of a stage that takes a model for its tokenizer alone."""
    return Load()


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _flattened(inner)
    else:
        yield value


def digest(value: object) -> str:
    """A SHA-256 of content alone, the same on every machine."""
    return _digest(value, [])


def _digest(value: object, stages: list[Stage]) -> str:
    def describe(part: Any) -> object:
        if isinstance(part, Stage):
            stages.append(part)
            return {"stage": part.key}
        if isinstance(part, pd.DataFrame):
            return part.to_dict("split", index=False)
        if isinstance(part, np.ndarray):
            if part.dtype.hasobject:  # Its bytes are addresses.
                return part.tolist()
            return [part.dtype.str, part.shape, hashlib.sha256(part.tobytes()).hexdigest()]
        if isinstance(part, np.generic):
            return part.item()
        if hasattr(part, "identity"):
            return part.identity
        if isinstance(part, BaseModel):
            return dict(part)
        if dataclasses.is_dataclass(part):
            return {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
        raise TypeError(f"a {type(part).__name__} cannot be part of a key")

    # Keys stay in their order: a mapping of conditions gives its rows in that order.
    return hashlib.sha256(json.dumps(value, default=describe).encode()).hexdigest()
