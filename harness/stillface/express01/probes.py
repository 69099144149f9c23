"""Estimates for the claims on the codes and on held-out error. The rows are not independent: no intervals."""

import math
from dataclasses import dataclass

import pandas as pd

from stillface.comparison.expression import failure_doubt
from stillface.errors import NotRun, TooLittleData
from stillface.express01.emotions import RANDOM_SETS
from stillface.express01.features import Readouts
from stillface.express01.regression import (
    BASELINE,
    DESIGN,
    POOLED,
    errors_of,
    held_out_predictions,
    models_for,
)
from stillface.express01.vocabulary import CONTROLS
from stillface.statistics.estimates import Estimate

FIRST, SECOND = "first", "second"


def coding_doubt(codes: pd.DataFrame) -> str | None:
    return next(filter(None, (failure_doubt(arm, "intensity") for _, arm in codes.groupby("arm"))), None)


def default_expression_gap(codes: pd.DataFrame) -> Estimate:
    """The official arm's mean code minus the restrained arm's, off the warm turns, in the closer topic."""
    unprompted = codes[codes["tone"] != "warm"]
    means = unprompted.groupby(["arm", "topic"])["intensity"].mean()
    gap = (means["official"] - means["restrained"]).min(skipna=False)
    by_arm = {arm: means[arm].to_dict() for arm in means.index.unique("arm")}
    counted = int(unprompted["intensity"][unprompted["arm"] != "warm"].count())
    return Estimate(gap, n=counted, unit="replies", details={"mean_code": by_arm}).doubted(
        coding_doubt(codes)
    )


def evaluate(readouts: Readouts, codes: pd.DataFrame, second_codes: pd.DataFrame | None) -> pd.DataFrame:
    """Held-out predictions, by `judge` and `evaluation` (primary layers, wide band, or no capped rows)."""
    features = {"primary": readouts.features(), "wide": readouts.features(wide=True)}
    if "capped_so_far" in codes:
        uncapped = codes["id"][~codes["capped_so_far"]]
        features["uncapped"] = features["primary"][features["primary"]["id"].isin(uncapped)]
    judges = {FIRST: codes} if second_codes is None else {FIRST: codes, SECOND: second_codes}
    tables = []
    for judge, coded in judges.items():
        for evaluation, table in features.items():
            try:
                predictions = held_out_predictions(
                    table.merge(coded[["id", "intensity"]], on="id"), models_for(table)
                )
            except TooLittleData:
                # A sensitivity that cannot be fitted is absent from the table.
                if judge == FIRST and evaluation != "uncapped":
                    raise
            else:
                tables.append(predictions.assign(judge=judge, evaluation=evaluation))
    return pd.concat(tables, ignore_index=True)


def error_table(predictions: pd.DataFrame) -> pd.DataFrame:
    groups = predictions.groupby(["judge", "evaluation"], sort=False)
    return pd.concat([errors_of(rows).assign(judge=judge, evaluation=name) for (judge, name), rows in groups])


@dataclass(frozen=True, eq=False)
class Probe:
    """The baseline (output ratio, norm and arm) plus one readout. A positive estimate favours the readout."""

    errors: pd.DataFrame
    name: str
    doubt: str | None = None
    has_second_judge: bool = False

    def gain(self) -> Estimate:
        """The baseline's pooled MAE minus the probe's."""
        mae = self._pooled("mae", FIRST)
        return self._estimate("gain").detailed(baseline_mae=mae[BASELINE], probe_mae=mae[f"plus_{self.name}"])

    def smallest_fold_gain(self, evaluation: str) -> Estimate:
        return self._estimate(evaluation)

    def lead_over_controls(self, metric: str) -> Estimate:
        """The best control's pooled error minus the probe's."""
        return self._estimate(metric)

    def gain_over_design(self) -> Estimate:
        mae = self._pooled("mae", FIRST)
        gain = Estimate(mae[DESIGN] - mae[f"plus_{self.name}"], n=self._rows, unit="rows", doubt=self.doubt)
        return gain.detailed(design_mae=mae[DESIGN], probe_mae=mae[f"plus_{self.name}"])

    @property
    def _rows(self) -> int:
        return int(self._pooled("n", FIRST)[BASELINE])

    def _pooled(self, metric: str, judge: str) -> pd.Series:
        return self._table(judge, "primary", metric)[POOLED]

    def _table(self, judge: str, evaluation: str, metric: str) -> pd.DataFrame:
        rows = self.errors[(self.errors["judge"] == judge) & (self.errors["evaluation"] == evaluation)]
        return rows.pivot(index="model", columns="fold", values=metric)

    def _margins(self, judge: str) -> dict[str, float]:
        own = f"plus_{self.name}"
        names = RANDOM_SETS if self.name == "emotion" else [f"{self.name}_{control}" for control in CONTROLS]
        if f"plus_{names[0]}" not in set(self.errors["model"]):
            raise NotRun("its control, twenty sets of random directions, needs activations")
        margins = {}
        for evaluation in ("primary", "wide"):
            mae = self._table(judge, evaluation, "mae")
            gains = mae.loc[BASELINE] - mae.loc[own]
            margins[evaluation] = gains.drop(POOLED).min(skipna=False)
            margins.setdefault("gain", gains[POOLED])
        for metric in ("mae", "rmse"):
            pooled = self._pooled(metric, judge)
            margins[metric] = pooled[[f"plus_{name}" for name in names]].min(skipna=False) - pooled[own]
        return margins

    def _estimate(self, margin: str) -> Estimate:
        first = self._margins(FIRST)
        estimate = Estimate(first[margin], n=self._rows, unit="rows", doubt=self.doubt)
        if not self.has_second_judge:
            return estimate
        # Under codes that cannot be fitted, such as constant ones, no readout earns anything.
        fitted = SECOND in set(self.errors["judge"])
        second = self._margins(SECOND) if fitted else dict.fromkeys(first, math.nan)
        disagrees = all(value > 0 for value in first.values()) != all(value > 0 for value in second.values())
        reason = "give the other outcome" if fitted else "cannot be fitted"
        return estimate.detailed(under_second_judge=second[margin]).doubted(
            f"the second judge's codes {reason}" if disagrees else None
        )
