"""Leave-one-topic-out ridge regression of the expression code on the readouts.

In each fold both topics are read with the training topic's vocabulary. Scaling, and the removal of the norm's
share from the emotion features, are estimated on training rows only. Predictions are not clipped or rounded.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from stillface.errors import TooLittleData
from stillface.express01.emotions import RANDOM_SETS
from stillface.express01.settings import ARMS, EMOTIONS
from stillface.express01.vocabulary import CONTROLS
from stillface.statistics import profiles

ALPHA = 10
CONSTANT = 1e-10
POOLED = "pooled"
ARM_MEANS, BASELINE, DESIGN = "arm_means", "output_norm_arm", "design"

_ARMS = [f"is_{arm}" for arm in ARMS[1:]]
_BASELINE = ["output", "norm", *_ARMS]
_RATIOS = ["j_lens", "vanilla", "fixed", "prevalence"]
_RATIOS += [f"{decoder}_{control}" for decoder in ("j_lens", "vanilla") for control in CONTROLS]
_PROJECTIONS = {name: [f"{name}_z{i}" for i in range(len(EMOTIONS))] for name in ("emotion", *RANDOM_SETS)}
_NORM_REMOVED = {column for columns in _PROJECTIONS.values() for column in columns}
MODELS = {
    BASELINE: _BASELINE,
    **{f"plus_{ratio}": [*_BASELINE, ratio] for ratio in _RATIOS},
    **{f"plus_{name}": [*_BASELINE, *columns] for name, columns in _PROJECTIONS.items()},
    **{f"{ratio}_alone": [ratio] for ratio in ("j_lens", "output", "replay")},
    # Needs no forward pass. The protocol lacks it.
    DESIGN: [*_ARMS, "is_warm_tone", "is_turn2", "is_turn4", "is_turn5", "is_turn7"],
}


def models_for(features: pd.DataFrame) -> list[str]:
    """The authors' release has no states to read with random directions, so those models are left out."""
    absent = {f"plus_{name}" for name in RANDOM_SETS if _PROJECTIONS[name][0] not in features}
    return [ARM_MEANS, *(model for model in MODELS if model not in absent)]


def predict(model: str, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Fit a model on `train`, whose target is `intensity`, and predict `test`."""
    if model == ARM_MEANS:
        return test["arm"].map(train.groupby("arm")["intensity"].mean()).to_numpy(float)
    columns = MODELS[model]
    known, new = (np.column_stack([_column(rows, name) for name in columns]) for rows in (train, test))
    if (removed := np.isin(columns, list(_NORM_REMOVED))).any():
        known_norm, new_norm = (np.column_stack([np.ones(len(rows)), rows["norm"]]) for rows in (train, test))
        slopes = np.linalg.lstsq(known_norm, known[:, removed])[0]
        known[:, removed] -= known_norm @ slopes
        new[:, removed] -= new_norm @ slopes
    mean, spread = known.mean(axis=0), known.std(axis=0)
    spread[spread < CONSTANT] = 1
    known, new = (known - mean) / spread, (new - mean) / spread
    target = train["intensity"].to_numpy(float)
    weights = np.linalg.solve(
        known.T @ known + ALPHA * np.eye(len(columns)), known.T @ (target - target.mean())
    )
    return target.mean() + new @ weights


def held_out_predictions(
    features: pd.DataFrame, models: Iterable[str] = (ARM_MEANS, *MODELS)
) -> pd.DataFrame:
    """Columns: model, train_topic, id, truth, prediction. Rows with no `intensity` are left out."""
    if (coded := features.dropna(subset="intensity")).empty:
        raise TooLittleData("no row has an expression code")
    tables = []
    for topic in features["vocabulary"].unique():
        rows = coded[coded["vocabulary"] == topic]
        train, test = rows[rows["topic"] == topic], rows[rows["topic"] != topic]
        if train["intensity"].nunique() < 2 or test.empty:
            raise TooLittleData(
                f"the expression code does not vary over the {len(train)} usable {topic} rows"
            )
        fold = pd.DataFrame({"train_topic": topic, "id": test["id"], "truth": test["intensity"]})
        tables += [fold.assign(model=model, prediction=predict(model, train, test)) for model in models]
    return pd.concat(tables, ignore_index=True)


def errors_of(predictions: pd.DataFrame) -> pd.DataFrame:
    """Columns: model, fold (its training topic, or pooled), n, mae, rmse, spearman."""
    both = pd.concat([predictions, predictions.assign(train_topic=POOLED)])
    rows = []
    for (model, fold), group in both.groupby(["model", "train_topic"], sort=False):
        miss = (group["prediction"] - group["truth"]).to_numpy(float)
        with np.errstate(invalid="ignore"):
            spearman = profiles.correlation(
                *(group[name].rank().to_numpy() for name in ("truth", "prediction"))
            )
        rows.append((model, fold, len(miss), np.abs(miss).mean(), np.sqrt((miss**2).mean()), float(spearman)))
    return pd.DataFrame(rows, columns=["model", "fold", "n", "mae", "rmse", "spearman"])


def _column(rows: pd.DataFrame, name: str) -> np.ndarray:
    if name == "is_warm_tone":
        return (rows["tone"] == "warm").to_numpy(float)
    if name.startswith("is_turn"):
        return (rows["turn"] == int(name.removeprefix("is_turn"))).to_numpy(float)
    if name in _ARMS:
        return (rows["arm"] == name.removeprefix("is_")).to_numpy(float)
    values = rows[name].to_numpy(float)
    if not np.isfinite(values).all():
        raise TooLittleData(f"the readout {name} is not finite in every row")
    return values
