"""Values as strict JSON, which is how they travel between workers and how a report keeps them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def plain(value: Any) -> Any:
    """The value as strict JSON, in which a number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if value is None or value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, int | float | str):
        # xdist cannot carry a subclass, such as a verdict.
        return str(value) if isinstance(value, str) else value
    # Refused here, where it names its test, and not when the whole report is being written.
    raise TypeError(f"a {type(value).__name__} cannot go in the report")
