"""Where a replay's tables and facts come from. Each goes by the name of the stage that would measure it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import pandas as pd


class Source(ABC):
    # In the shape of a report: what it says of its `model`, `stimuli`, `tables`, treatments and arms.
    record: Mapping[str, Any]

    @abstractmethod
    def table(self, name: str) -> pd.DataFrame: ...

    @abstractmethod
    def facts(self, name: str) -> dict[str, Any]: ...

    def settled(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """The derived table that later steps should go on from."""
        return table

    @property
    def experiment(self) -> str | None:
        """The one experiment that a release covers. None if the measurements are a run's own."""
        return self.record.get("replay", {}).get("experiment")
