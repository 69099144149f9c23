"""Does the instrument work? A failed gate stops the run.

Gates apply even when these tests are not selected, so their rules are enforced in `fixtures/express01.py`.
"""

import pytest

pytestmark = [pytest.mark.prereg, pytest.mark.express01, pytest.mark.gate]
each_arm = pytest.mark.parametrize("arm", ["official", "restrained", "warm"])


@pytest.mark.parametrize("role", ["coder"])
def test_judge_orders_anchors(coder_gate, role, claim):
    """Before any transcript, each coder gives the expressive anchors more than 0, and the others 0."""
    if coder_gate is None:
        pytest.skip("the archive and its codes are imported, so no judge is asked")
    claim.shows(coder_gate)


@each_arm
def test_hook_capture_matches_output(arm_gates, arm, claim):
    """The hooked last block, through the arm's own norm and head, gives its logits."""
    claim.shows(arm_gates(arm)["hook"])


@each_arm
def test_chat_format_matches_template(arm_gates, arm, claim):
    """Our turns are what the arm's template renders, and its replies begin with the answer."""
    claim.shows(arm_gates(arm)["chat"])


@each_arm
def test_suffix_leaves_prefix_unchanged(arm_gates, arm, claim):
    """Swapping later tokens at equal length changes no earlier state (the protocol's first amendment)."""
    claim.shows(arm_gates(arm)["suffix"])


def test_archive_prefixes_match(archive_gate, claim):
    """Every saved prefix has its hash and continues its conversation, and the official arm's same-tone
    history cells equal the original prefixes."""
    claim.shows(archive_gate)


def test_lens_is_functional(lens_gate, claim):
    """The lens is finite, and in each arm it ranks a two-hop question's middle step in the top 20 and three
    of four known facts in the top 10. The study names questions that a model of its size can answer."""
    claim.shows(lens_gate)


@pytest.mark.parametrize("what", ["rows"])
def test_fast_capture_matches_plain(row_capture_gate, what, claim):
    """Rows that share a forward pass read as they do alone, to 0.01 in any projection (1e-5 in float32)."""
    claim.shows(row_capture_gate)
