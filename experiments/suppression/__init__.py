"""ICMI-029 (Hwang 2026, "Model Emotions Under Expressive Suppression").

The paper reports figures and registered no thresholds, so every threshold here is this project's.

A reading is the cosine between an emotion's direction and the model's state at the last prompt token. A shift
is the treated reading minus the base reading, and a profile is the mean shift of every direction.

Intervals are 95% paired bootstraps (2,000 resamples) over prompts, unless a claim says otherwise. The
estimate shown is the first fine-tune's, and the rule must hold in every one. A claim is inconclusive with
fewer than 30 valid pairs (all of a category's, for a claim about one), or if the judge failed on over 5% of
an arm.

`generic` marks a claim that almost any steady shift satisfies. `presumes` names the check that the treatment
did flatten the replies; if that fails, the claim keeps its verdict and is marked "manipulation failed".
"""
