"""From the readout tables to one row of features for each row and vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from stillface.express01.vocabulary import CONTROLS, TARGET


@dataclass(frozen=True, eq=False)
class Readouts:
    """What was read before each reply. `features()` gives the columns that the probes are fitted on."""

    rows: pd.DataFrame  # labels and prevalence, by id and vocabulary
    words: pd.DataFrame  # log masses, by decoder, layer, id and vocabulary
    depths: pd.DataFrame  # norm and emotions, by id and layer
    projections: pd.DataFrame  # 24 z-scores, by band, id and set of directions
    layers: dict[str, list[int]]  # primary, common and wide

    def ratios(self, layers: Sequence[int]) -> pd.DataFrame:
        """The rows with each decoder's ratio and placebos (`<decoder>_control<k>`), averaged over layers."""
        words = self.words[self.words["layer"].isin(layers) | (self.words["decoder"] == "output")]
        masses = (
            words.groupby(["decoder", "id", "vocabulary"])[[TARGET, *CONTROLS]]
            .mean(skipna=False)
            .astype(float)
        )
        columns = {}
        for decoder in masses.index.unique("decoder"):
            mass = masses.loc[decoder]
            columns[decoder] = mass[TARGET] - mass[CONTROLS].mean(axis=1, skipna=False)
            for control in CONTROLS:
                columns[f"{decoder}_{control}"] = mass[control] - mass[CONTROLS].drop(columns=control).mean(
                    axis=1
                )
        return self.rows.join(pd.DataFrame(columns), on=["id", "vocabulary"])

    def held_out(self, layers: Sequence[int]) -> pd.DataFrame:
        """One row for each: read with the other topic's vocabulary, or for a new topic the mean of both."""
        ratios = self.ratios(layers)
        ratios = ratios[ratios["topic"] != ratios["vocabulary"]]
        values = _means(ratios.drop(columns=self.rows.columns), by=ratios["id"])
        return (
            self.rows.drop_duplicates("id").drop(columns=["vocabulary", "prevalence"]).join(values, on="id")
        )

    def features(self, *, wide: bool = False) -> pd.DataFrame:
        """The archive rows' regressors. The norm keeps to the common band, even with `wide`."""
        table = self.ratios(self.layers["wide" if wide else "primary"])
        depths = self.depths[self.depths["layer"].isin(self.layers["common"])]
        band = self.projections[self.projections["band"] == ("wide" if wide else "common")]
        scores = band.drop(columns="band").pivot(index="id", columns="set").astype(float)
        scores.columns = [f"{name}_{score}" for score, name in scores.columns]
        archived = table[table["kind"] == "archive"]
        norms = _means(depths[["norm"]], by=depths["id"]).astype(float)
        return archived.join(norms, on="id").join(scores, on="id")


def _means(values: pd.DataFrame, *, by: pd.Series) -> pd.DataFrame:
    """A group with a NaN has no mean. pandas would skip it."""
    return values.groupby(by).mean().mask(values.isna().groupby(by).any())
