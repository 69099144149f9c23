"""Everything about a study that can be found wrong before a model loads."""

from collections.abc import Collection

from stillface.lab import Lab
from stillface.suppression.design import Suppression


def check_study(lab: Lab, *, experiments: Collection[str]) -> None:
    """Raises `InputError`. Laying out an experiment reads its files and finds its models."""
    if "suppression" in experiments:
        Suppression(lab).treated_models  # noqa: B018
