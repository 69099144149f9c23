import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

from loopback import KEY, like_the_test_judge

from stillface import suite
from stillface.planning.designs import lay_out, stages_of
from stillface.planning.plans import Plan
from stillface.planning.preflight import check_study

ROOT = suite.locate(Path(__file__).parent)
# These claims need these stages of the judge, and both fine-tunes.
CLAIMS = "experiments/suppression/test_2_replies.py"
JUDGED = ("corpus", "base_replies", "replies", "instructed_replies", "second_scoring")


def test_two_workers_share_the_fine_tunes_the_calls_and_the_report(
    server, new_lab, store, tmp_path, monkeypatch
):
    server.answer = like_the_test_judge
    lab = new_lab()
    planned = Plan(lab, stages_of(lay_out(lab, ["suppression"])))
    fields = [
        f"{role}.{field}"
        for role in ("judge", "rewriter")
        for field in ("kind=claude", f"base_url={server.url}")
    ]
    options = [f"--set={field}" for field in fields]
    options += ["--study=tiny", f"--store={store.folder}", f"--reports={tmp_path / 'reports'}"]
    session = subprocess.run(
        [sys.executable, "-m", "pytest", CLAIMS, "-m", "prereg", "-n", "2", *options],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert session.returncode in (0, 1), session.stdout + session.stderr

    [file] = (tmp_path / "reports").glob("*/report.json")
    report = json.loads(file.read_text())
    verdicts = {claim["id"]: claim["verdict"] for claim in report["claims"]}
    assert report["complete"]
    assert verdicts["judge_is_repeatable"] == "supported"
    tuned = [stage["name"] for stage in report["stages"] if "losses" in stage["facts"]]
    assert sorted(tuned) == ["fine-tune 0", "fine-tune 1"]
    assert len(list(store.folder.glob("stages/fine_tune-*"))) == len(tuned)

    # A prompt is sent once for each scoring that it has.
    answers = [json.loads(answer.read_text()) for answer in store.folder.glob("answers/??/*.json")]
    assert server.asked == Counter(answer["request"]["messages"][0]["content"] for answer in answers)
    assert Counter(answer["scoring"] for answer in answers)[2] > lab.study.judge.rescored
    assert 0.5 * planned.total.calls < server.posts <= planned.total.calls

    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY.encode() not in written + (session.stdout + session.stderr).encode()

    # With every answer stored, the study needs no key and no money.
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    check_study(new_lab(spending_cap=0), experiments=["suppression"], fixtures={*JUDGED})
