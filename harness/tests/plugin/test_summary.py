from stillface.reports.seal import seal_lines
from stillface.reports.summary import beside_table
from stillface.statistics.records import ClaimRecord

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
    header, row = beside_table([ClaimRecord(**claim) for claim in CLAIMS], beside)
    assert row.split() == ["afraid_rises", "0.011", "-", "0.001", "[-0.012,", "0.013]", "0.007"]
    assert row.index("0.007") == header.index("sham")


def test_with_no_controls_there_is_no_table():
    assert list(beside_table([ClaimRecord(**claim) for claim in CLAIMS], {})) == []


def test_the_seal_takes_one_line_and_names_only_the_first_differences():
    differences = [f"Change {number}." for number in range(5)]
    prereg = {"status": "deviated", "digest": "f" * 64, "after_data": True, "differences": differences}
    assert list(seal_lines({"prereg": {**prereg, "missing": list("abcd")}, "deselected": ["a"]})) == [
        "preregistration: deviated (digest ffffffffffff; sealed after data); differences: 5",
        *(f"  {sentence}" for sentence in differences[:3]),
        "  and 2 more, in the report",
        "partial run; claims deselected: 1 (a); sealed claims that did not run: 4 (a, b, c, ...)",
    ]
