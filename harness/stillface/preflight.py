"""Everything about a study that can be found wrong before a model loads."""

from collections.abc import Collection

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.planning.designs import lay_out
from stillface.planning.plans import Plan
from stillface.suppression.design import Suppression


def check_study(lab: Lab, *, experiments: Collection[str], names: Collection[str] | None = None) -> None:
    """Raises `InputError`. Laying out an experiment reads its files and finds its models.

    With `names`, only the designs' properties of those names count toward memory, the key and the cap.
    """
    designs = lay_out(lab, experiments)
    if obstacles := list(Plan(lab, designs, names=names).obstacles()):
        raise InputError(". Also, ".join(obstacles))
    # A design's own checks may load a tokenizer, which takes seconds, so they come last.
    for design in designs:
        if hasattr(design, "check"):
            design.check()
        # Readings of any language are sound. Only a run that judges replies needs English.
        if isinstance(design, Suppression) and (names is None or "base_replies" in names):
            design.check_language()
