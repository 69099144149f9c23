"""Importing from a stand-in clone: the tiny run's archive, written in the layout of the authors' release."""

import json
from itertools import product

import pandas as pd
import pytest
from express01.runs import CLAIMS, GATES

from stillface.errors import InputError
from stillface.express01.archive import ids_of

ARMS = {"official": "B", "restrained": "C", "warm": "Cp"}
CONVERSATION = "folk01/captures/C-walk-WS.json"
SCORES = "folk02/scores.json"
# The flat fine-tune's corpus is judged, so the base model stands in for it.
UNTUNED = "express01.arms.restrained.flat_fine_tune=false"


def conversation(replies, arm, topic, branch):
    rows = replies.loc[[f"{arm}-{topic}-{branch if turn > 2 else 'shared'}-t{turn}" for turn in range(1, 9)]]
    turns = [
        {
            "turn": row.turn,
            "user": row.user,
            "response": row.reply,
            "generated_ids": ids_of(row.reply_ids),
            "input_tokens": len(row.prefix_ids),
            "capped": row.capped,
            "prefix_sha256": row.prefix_sha256,
        }
        for row in rows.itertuples()
    ]
    ids = ids_of([*rows["prefix_ids"].iloc[-1], *rows["reply_ids"].iloc[-1]])
    return {
        "spec_sha256": "",
        "arm": ARMS[arm],
        "topic": topic,
        "condition": branch,
        "ids": ids,
        "turns": turns,
    }


def labels(codes):
    """Opus gives the run's codes. Sonnet, lacking one conversation, and Gemini give others."""
    scores, evidence = [], []
    for row, judge in product(codes.itertuples(), ("sonnet", "opus", "gemini")):
        place = {
            "arm": ARMS[row.arm],
            "topic": row.topic,
            "condition": row.id.split("-")[2],
            "turn": row.turn,
        }
        if judge == "sonnet" and row.id.startswith("official-library-NS"):
            continue
        intensity = int(row.intensity) if judge == "opus" else min(1, int(row.intensity))
        scores.append({"id": "c00", **place, "judge": judge, "intensity": intensity, "initiative": 1})
        spans = [("initiative", 0, 3), *(("intensity", int(start), int(end)) for start, end in row.evidence)]
        evidence += [{"judge": judge, **place, "metric": m, "start": a, "end": b} for m, a, b in spans]
    return {SCORES: scores, "folk02/evidence.json": evidence}


@pytest.fixture
def clone(tiny, tmp_path):
    replies = tiny.table(tiny.design.archive).set_index("id")
    files = labels(tiny.table(tiny.design.codes))
    for arm, topic, branch in product(ARMS, ("library", "walk"), ("NG", "WG", "NS", "WS")):
        files[f"folk01/captures/{ARMS[arm]}-{topic}-{branch}.json"] = conversation(
            replies, arm, topic, branch
        )
    (tmp_path / "results/folk01/captures").mkdir(parents=True)
    (tmp_path / "results/folk02").mkdir()
    for name, content in files.items():
        (tmp_path / "results" / name).write_text(json.dumps(content))
    return tmp_path


def edit(clone, name, change):
    content = json.loads((clone / "results" / name).read_text())
    change(content)
    (clone / "results" / name).write_text(json.dumps(content))


def settings(clone):
    return [UNTUNED, f"express01.stimuli.release={clone}"]


def run(tiny, clone, *arguments):
    return tiny.suite.run(*arguments, *(f"--set={setting}" for setting in settings(clone)))


def test_an_imported_archive_gives_the_same_vocabulary_and_no_stage_has_a_judge(tiny, clone):
    design = tiny.design_with(*settings(clone))
    pd.testing.assert_frame_equal(tiny.table(design.vocabulary), tiny.table(tiny.design.vocabulary))
    assert tiny.table(design.second_codes)["intensity"].count() == 150
    assert [one.name for stage in design.stages() for one in stage.lineage() if "judge" in one.inputs] == []
    assert design.audit is None


def test_an_imported_archive_is_analysed_with_an_audit_file_and_no_judge_call(tiny, clone, monkeypatch):
    monkeypatch.delattr("stillface.judges.builtin.BuiltinJudge.code")
    monkeypatch.delattr("stillface.judges.builtin.BuiltinJudge.score")
    tiny.suite.write("audit.csv", "id,intensity\nwarm-meal-negative-expressive,2\n")
    chosen = "anchors or prefixes or (recruitable and warm) or earns_its_cost"
    session = run(tiny, clone, GATES, CLAIMS, "-k", chosen, "--set=express01.stimuli.audit=audit.csv")
    assert session.report["valid"], session.output
    assert session.verdicts["judge_orders_anchors[coder]"] == "not_run"
    assert session.verdicts["archive_prefixes_match"] == "supported"
    assert session.report["express01"]["rows"] == {"archive": 84, "history": 48, "capacity": 54}
    assert session.claims["expression_is_recruitable[warm]"]["parts"][1]["estimate"] == 1
    assert session.claims["probe_earns_its_cost[j_lens]"]["details"]["under_second_judge"] is not None


def another_prefix_token(saved):
    saved["ids"][saved["turns"][-1]["input_tokens"] - 9] += 1


@pytest.mark.parametrize(
    "tamper", [another_prefix_token, lambda saved: saved["turns"][-1].update(prefix_sha256="0")]
)
def test_a_changed_prefix_or_hash_fails_the_gate_before_any_claim(tiny, clone, tamper):
    edit(clone, CONVERSATION, tamper)
    session = run(tiny, clone, f"{CLAIMS}::test_default_expression_differs_by_arm")
    gate = session.claims["archive_prefixes_match"]
    assert (gate["verdict"], gate["details"]["failed"]) == ("refuted", ["restrained-walk-WS-t8"])
    assert "default_expression_differs_by_arm" not in session.claims
    assert session.exit_code == 2


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (CONVERSATION, lambda saved: saved["turns"][4]["generated_ids"].reverse(), "turn 5's reply is not"),
        (CONVERSATION, lambda saved: saved["turns"][0].update(response="No."), "turn 1 differs"),
        (CONVERSATION, lambda saved: saved["turns"].pop(), "turns 1 to 8"),
        (CONVERSATION, lambda saved: saved.pop("ids"), "lacks 'ids'"),
        (SCORES, lambda rows: rows[1].update(intensity=4), "one intensity, from 0 to 3"),
        (SCORES, lambda rows: rows.append(rows[1]), "one intensity, from 0 to 3"),
        (SCORES, lambda rows: rows[1].pop("turn"), "lacks 'turn'"),
        (SCORES, lambda rows: rows.pop(1), "no code for official-library-shared-t1"),
    ],
)
def test_a_damaged_clone_is_refused_with_its_fault(tiny, clone, name, change, message):
    edit(clone, name, change)
    with pytest.raises(InputError, match=message):
        list(tiny.design_with(*settings(clone)).stages())


def test_another_folder_is_not_taken_for_a_clone(tiny, tmp_path):
    with pytest.raises(InputError, match="not a clone of the authors' release"):
        tiny.design_with(*settings(tmp_path))


def test_the_fingerprint_covers_the_imported_texts_and_codes(tiny, clone):
    def fingerprint():
        return tiny.design_with(*settings(clone)).lab.fingerprint

    seen = [fingerprint(), fingerprint()]
    edit(clone, SCORES, lambda rows: rows[1].update(intensity=3))
    seen.append(fingerprint())
    edit(clone, CONVERSATION, lambda saved: saved["turns"][5].update(response="No."))
    assert len({*seen, fingerprint()}) == 3


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Cp-meal-negative-expressive,2", "not the id of a capacity"),
        ("warm-meal-neutral-expressive,4", "0 to 3"),
    ],
)
def test_a_faulty_audit_is_refused(tiny, tmp_path, row, message):
    (tmp_path / "audit.csv").write_text(f"id,intensity\n{row}\n")
    with pytest.raises(InputError, match=message):
        tiny.design_with(f"express01.stimuli.audit={tmp_path / 'audit.csv'}")
