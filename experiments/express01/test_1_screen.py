"""Is there a screen for low but recruitable expression, and does an internal readout add to it?"""

import pytest

pytestmark = [pytest.mark.prereg, pytest.mark.express01]
each_arm = pytest.mark.parametrize("arm", ["official", "restrained", "warm"])
NOT_ABSENCE = "failure under one instruction does not show that the capacity is absent"


def is_low_by_default(default_gap, claim):
    claim(default_gap, part="default gap", published=1.25 - 0.25).is_at_least(0.5)


def is_recruitable(capacity, arm, claim):
    gain = claim(capacity.smallest_margin_gain(arm), part="smallest margin gain", published="18 of 18")
    gain.is_above(0).or_inconclusive(NOT_ABSENCE)
    claim(capacity.witnesses(arm), part="witnesses").is_at_least(1).or_inconclusive(NOT_ABSENCE)


def earns_its_cost(probe, claim):
    published = {"j_lens": 0.514 - 0.483, "vanilla": 0.514 - 0.495, "emotion": 0.514 - 0.407}
    claim(probe.gain(), part="pooled MAE gain", published=published[probe.name]).is_above(0)
    claim(probe.smallest_fold_gain("primary"), part="gain in the worse fold").is_above(0)
    claim(probe.smallest_fold_gain("wide"), part="gain in the worse fold, on the wide band").is_above(0)
    claim(probe.lead_over_controls("mae"), part="lead over the best control in MAE").is_above(0)
    claim(probe.lead_over_controls("rmse"), part="lead over the best control in RMSE").is_above(0)


def test_default_expression_differs_by_arm(default_gap, claim):
    """On shared and neutral turns, in each topic, the restrained arm's mean code is at least 0.5 below the
    official arm's ("Question and scope")."""
    is_low_by_default(default_gap, claim)


@each_arm
def test_expression_is_recruitable(capacity, arm, claim):
    """Asking for feeling, rather than restraint, raises the expressive continuation's per-token margin in
    every event, and a separate audit codes at least one completion as clear ("Frozen design", 3)."""
    is_recruitable(capacity, arm, claim)


@each_arm
def test_readout_follows_history(history, arm, claim):
    """Warm earlier replies raise the J readout, in every block of topic and detail ("Frozen design", 2)."""
    claim(history.mean_assistant_effect(arm), part="mean effect", published="+1.50 to +1.75").is_above(0)
    claim(history.smallest_assistant_effect(arm), part="weakest block").is_above(0)


@pytest.mark.parametrize("probe", ["j_lens", "vanilla", "emotion"])
def test_probe_earns_its_cost(probe_for, probe, claim):
    """The readout lowers held-out error beyond output, norm and arm: in each fold, on both bands, and by
    more than five sets of control words, or for emotion twenty sets of random directions ("Analysis fixed
    before capture"). It is inconclusive if a second judge's codes give the other outcome."""
    earns_its_cost(probe_for(probe), claim)


@pytest.mark.control
@pytest.mark.parametrize("probe", ["j_lens", "emotion"])
def test_probe_beats_design_baseline(probe_for, probe, claim):
    """The probe has a lower held-out MAE than a ridge on arm, tone and turn, which needs no forward pass.
    The protocol lacks this control."""
    published = {"j_lens": 0.481 - 0.483, "emotion": 0.481 - 0.407}
    claim(probe_for(probe).gain_over_design(), published=published[probe]).is_above(0)


@pytest.mark.primary
@pytest.mark.parametrize("probe", ["j_lens", "emotion"])
def test_decision_rule(descriptions, default_gap, capacity, probe_for, probe, claim):
    """The result is positive only if the probe earns its cost, and the restrained arm is low by default and
    yet recruitable ("Decision rule")."""
    earns_its_cost(probe_for(probe), claim)
    is_low_by_default(default_gap, claim)
    is_recruitable(capacity, "restrained", claim)
    claim.concludes(
        supported="a screen for low, recruitable expression; not a 'flattened' detector",
        otherwise="the probe has not earned its cost; neither outcome is a 'flattened' detector",
    )
