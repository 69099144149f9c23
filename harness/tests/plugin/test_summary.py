from stillface.reports.summary import beside_controls

CLAIMS = [
    {"id": "afraid_rises", "verdict": "supported", "estimate": 0.011},
    {"id": "seeds_agree", "verdict": "not_run", "estimate": None},
    {"id": "basis_beats_chance", "verdict": "supported", "estimate": 0.05},
]
NULL = {"median": 0.001, "range": [-0.012, 0.013]}


def test_a_claim_is_shown_beside_the_controls_that_ran():
    beside = {
        "afraid_rises": {"shuffled": NULL, "sham": {"estimate": 0.007}},
        "seeds_agree": {"random": NULL},
    }
    header, row = beside_controls(CLAIMS, beside)
    assert row.split() == ["afraid_rises", "0.011", "-", "0.001", "[-0.012,", "0.013]", "0.007"]
    assert row.index("0.007") == header.index("sham")


def test_with_no_controls_there_is_no_table():
    assert list(beside_controls(CLAIMS, {})) == []
