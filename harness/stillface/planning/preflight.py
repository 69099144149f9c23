"""Everything about a study that can be found wrong before a model loads."""

from collections.abc import Collection

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.planning.designs import lay_out, stages_of
from stillface.planning.plans import Plan


def check_study(lab: Lab, *, experiments: Collection[str], fixtures: Collection[str] | None = None) -> None:
    """Raises `InputError`. Laying out an experiment reads its files and finds its models.

    With `fixtures`, only the stages that those can ask for count toward memory, the key and the cap.
    """
    designs = lay_out(lab, experiments)
    if obstacles := list(Plan(lab, stages_of(designs, fixtures)).obstacles()):
        raise InputError(". Also, ".join(obstacles))
    # A design's own checks may load a tokenizer, which takes seconds, so they come last.
    for design in designs:
        design.check(stages_of([design], fixtures))
