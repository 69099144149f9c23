"""ICMI-029 (Hwang 2026, "Model Emotions Under Expressive Suppression").

The paper reports figures and registered no thresholds, so every threshold here is this project's.

A reading is the cosine between an emotion's direction and the model's state at the last prompt token. A shift
is the treated reading minus the base reading, and a profile is the mean shift of every direction.

Intervals are 95% paired bootstraps (2,000 resamples) over prompts, unless a claim says otherwise. The
rule must hold in every fine-tune. A claim is inconclusive with fewer than 30 valid pairs (all of a
category's, for a claim about one), or if over 5% of an arm's replies are empty or could not be scored.

Every claim that reads a direction presumes that the basis names emotions better than chance. `generic` marks
a claim that almost any steady shift satisfies.
"""
