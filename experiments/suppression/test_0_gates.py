"""Does the instrument work? A failed gate stops the run.

Gates apply even when these tests are not selected, so their rules are enforced in `fixtures/gates.py`.
"""

import pytest

pytestmark = [pytest.mark.prereg, pytest.mark.suppression, pytest.mark.gate]


def test_hook_capture_matches_output(hook_gate, claim):
    """The hooked last block, through the model's own norm and head, gives the model's logits:
    the same top token, and no difference as large as 0.1 (1e-4 in float32)."""
    claim.shows(hook_gate)


def test_chat_format_matches_template(chat_gate, claim):
    """Our training example and our second turn are what the model's template renders, and the model's replies
    begin with the answer and hold no control text. The estimate is the number of faults."""
    claim.shows(chat_gate)


def test_suffix_leaves_prefix_unchanged(suffix_gate, claim):
    """Swapping later tokens at equal length changes no earlier state (relative L2 under 1e-6).
    The drift with length is recorded."""
    claim.shows(suffix_gate)


def test_judge_orders_anchors(judge_gate, claim):
    """On each scale, the judge puts every high anchor reply above every low one."""
    claim.shows(judge_gate)


def test_fast_capture_matches_plain(batching_gate, claim):
    """Batched capture equals one unpadded text at a time, to 0.01 in any reading (1e-5 in float32).
    The difference is archived as the noise floor."""
    claim.shows(batching_gate)


def test_adapter_switches_cleanly(adapter_gate, claim):
    """Each treatment changes the logits, and switching it off restores the base exactly."""
    claim.shows(adapter_gate)
