"""A stage's load, by its kind."""

from collections.abc import Callable

from stillface.models.handles import Model
from stillface.planning import express01, loads, suppression
from stillface.planning.designs import inputs_of_type
from stillface.planning.loads import Load
from stillface.store import Stage, Store

ESTIMATORS: dict[str, Callable[[Stage, Store], Load]] = {**suppression.ESTIMATORS, **express01.ESTIMATORS}
# These take a model for its tokenizer alone.
WEIGHTLESS = {
    "describe_chat",
    "check_tokenizers",
    "bundle_archive",
    "cross_histories",
    "build_vocabulary",
    "check_template",
}
# What any other stage with a model, such as a gate, is taken to read.
SMALL_STAGE_TOKENS = 2000


def estimate(stage: Stage, store: Store) -> Load:
    if estimator := ESTIMATORS.get(stage.kind.name):
        return estimator(stage, store)
    models = () if stage.kind.name in WEIGHTLESS else inputs_of_type(stage, Model)
    return sum((loads.reading(model, SMALL_STAGE_TOKENS) for model in models), Load())
