"""The page: whole, offline, honest about its run, and inert."""

import hashlib
import shutil
from xml.etree import ElementTree

import pytest
from reports.pages import HOSTILE, ROOT, Page, archived, released, table

from stillface.errors import InputError
from stillface.reports.page.sources import sources
from stillface.reports.page.verdicts import gauge
from stillface.reports.page.wording import interval
from stillface.reports.readable import render
from stillface.statistics.records import ClaimRecord, Outcome, Verdict

FIGURES = {
    *("severity", "emotionality", "spectrum", "nulls", "four-emotions", "held-out-errors"),
    *("depth-profiles", "emotion-depths", "history", "capacity", "ribbons"),
}
SEAL = {"digest": "d1", "sealed_at": "2027-01-01", "differences": [], "amendments": [], "claims": {}}
AMENDMENT = {"reason": "a typo", "at": "2027-01-02T10:00:00", "digest": "d2", "after_data": True}


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rendered")
    return folder, render(ROOT / "reports/full-360m", folder, root=ROOT, csv=False)


@pytest.fixture(scope="module")
def whole(rendered):
    return Page((rendered[0] / "report.html").read_text(encoding="utf-8"))


def test_a_released_run_renders_with_every_figure_in_under_2_mb(rendered):
    folder, written = rendered
    assert not written.failures
    assert set(written.files) == {"report.html", *(f"figures/{name}.svg" for name in FIGURES)}
    for name, sha256 in written.files.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == sha256
    assert all(ElementTree.parse(file).getroot().tag.endswith("svg") for file in folder.glob("figures/*"))
    assert (folder / "report.html").stat().st_size < 2e6


def test_the_page_fetches_nothing_runs_nothing_and_has_no_dead_link(whole):
    assert not {tag for tag, _ in whole.tags} & {"script", "link", "iframe", "object"}
    assert all(source.startswith("data:image/") for source in whole.values("src") + whole.values("srcset"))
    assert set(whole.values("href")) <= {f"#{name}" for name in whole.ids}


def test_the_answer_comes_first_and_the_limits_speak_of_felt_experience(whole):
    order = ["answer", "verdicts", "suppression", "express01", "provenance", "limits", "sources"]
    assert [name for name in whole.ids if name in order] == order
    assert {f"figure-{name}" for name in FIGURES} <= set(whole.ids)
    assert whole.text(end="answer") == ""
    assert "label says nothing about felt experience" in whole.under("limits")


def test_each_claim_has_its_verdict_in_words_and_a_link_to_its_own_test(whole):
    for index, claim in enumerate(released()["claims"]):
        row = whole.under(f"claim-{index}")
        assert row[1:].startswith(f"{claim['verdict'].replace('_', ' ')} {claim['id']}")
        if claim["source"]:
            source = whole.under(whole.first_link(f"claim-{index}")[1:])
            assert f"def test_{claim['id'].partition('[')[0]}(" in source


def test_a_row_has_every_seed_the_rule_and_the_published_figure(whole):
    numbers = "−0.364 [−0.486, −0.242] −0.445 [−0.558, −0.342] n = 240 prompts < 0 −1.68"
    assert whole.under("claim-0").endswith(numbers)


def test_every_capacity_output_is_quoted_with_its_film_and_ribbon(whole):
    text = whole.under("completions")
    assert all(" ".join(reply.split()) in text for reply in table("capacity_outputs")["reply"])
    assert whole.values("class").count("reel") == whole.values("class").count("ribbon") == 54


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"valid": False, "problems": ["gate failed: x"]}, ["not a valid run", "gate failed: x"]),
        ({"complete": False}, ["is incomplete"]),
        ({"deselected": ["sad_rises"]}, ["is partial", "sad_rises"]),
        ({"unreached": ["calm_falls"]}, ["is partial", "calm_falls"]),
        ({"prereg": {**SEAL, "status": "sealed", "missing": ["a", "b"]}}, ["is partial", "2 claims"]),
        ({"prereg": {**SEAL, "status": "deviated", "differences": ["Seed 3."]}}, ["deviates", "Seed 3."]),
        ({"prereg": {**SEAL, "status": "deviated", "after_data": True}}, ["sealed after the data"]),
        ({"prereg": {**SEAL, "status": "sealed_after_data"}}, ["sealed after the data"]),
        ({"prereg": {**SEAL, "status": "amended", "amendments": [AMENDMENT]}}, ["after the data: a typo"]),
        ({"replay": {"release": "ICMI-029", "notes": ["No nulls."]}}, ["is a replay", "No nulls."]),
        ({"model": {"id": "random:llama"}}, ["random weights"]),
    ],
)
def test_what_is_amiss_with_a_run_is_said_before_its_answer(change, said):
    opening = Page.of(released() | change).text(end="answer")
    assert all(words in opening for words in said)


def test_an_invalid_run_gives_no_answer():
    assert Page.of(released() | {"valid": False}).under("answer") == (
        "The answer There is none, because the run is not valid."
    )


def test_a_claim_that_changed_after_the_seal_is_marked_and_not_paraphrased():
    seal = {**SEAL, "status": "deviated", "claims": {"emotionality_falls": "changed"}}
    page = Page.of(released() | {"prereg": seal})
    assert "changed after the seal" in page.under("claim-0")
    assert "made the replies less emotional" not in page.under("answer")
    assert "supported emotionality_falls" in page.under("answer")


def test_claims_that_did_not_run_come_after_those_that_did():
    report = released()
    report["claims"][0] |= Outcome.without_estimate(Verdict.NOT_RUN, "no replies").model_dump(mode="json")
    page = Page.of(report)
    assert page.ids.index("claim-0") > page.ids.index(f"claim-{len(report['claims']) - 1}")
    assert page.under("claim-0").endswith("no replies")


def test_a_report_with_nothing_optional_renders():
    kept = ("run", "valid", "complete", "problems", "claims")
    page = Page.of({name: released()[name] for name in kept})
    assert "suppression" not in page.ids
    assert "None" not in page.text(end="sources")


def test_any_text_in_a_report_stays_text():
    report = released()
    report["claims"][0] |= dict.fromkeys(("id", "hypothesis", "reason", "unit", "published"), HOSTILE)
    report["claims"][1] |= {"notes": [HOSTILE], "source": HOSTILE, "rule": HOSTILE}
    report["study"] |= {"name": HOSTILE, HOSTILE: HOSTILE}
    report |= {"model": {"id": HOSTILE}, "deselected": [HOSTILE], "replay": {"release": HOSTILE}}
    report["prereg"] = {**SEAL, "status": "deviated", "differences": [HOSTILE], "claims": {HOSTILE: "added"}}
    page = Page.of(report)
    assert "script" not in {tag for tag, _ in page.tags}
    assert page.under("claim-0").count(HOSTILE) == 5


def test_a_source_comes_with_the_helpers_that_it_uses_and_nothing_else(tmp_path):
    code = "KEY = 'private'\nLIMIT = 2\ndef small(c): c(LIMIT)\n@mark\ndef test_it(claim): small(claim)\n"
    (tmp_path / "t.py").write_text(code)
    claim = ClaimRecord(id="it[a]", source="t.py:4", verdict="not_run", estimate=None)
    (source,) = sources([claim], tmp_path).values()
    assert source.code.split() == code.partition("\n")[2].split()
    assert not source.moved
    assert sources([claim.changed(source="t.py:1")], tmp_path)["t.py:1"].moved


def test_no_source_is_read_from_outside_the_suite(tmp_path):
    (tmp_path / "suite").mkdir()
    (tmp_path / "t.py").write_text("def test_it(): pass")
    for place in ("../t.py:1", f"{tmp_path}/t.py:1", "absent.py:1", "t.py"):
        assert not sources(
            [ClaimRecord(id="it", source=place, verdict="not_run", estimate=None)], tmp_path / "suite"
        )


def test_a_small_plot_puts_an_interval_in_the_shade_only_if_it_meets_the_rule():
    plotted = [(claim, scale) for claim in archived(released()).claims if (scale := gauge(claim))]
    assert len(plotted) > 30
    for claim, scale in plotted:
        for seed, (_, _, low, high) in zip(claim.seeds or [claim], scale.marks, strict=True):
            if not claim.parts:
                assert (scale.span[0] <= low and high <= scale.span[1]) == (seed.verdict == "supported")
    assert "directions_survive_fine_tune" not in {claim.id for claim, _ in plotted}


def test_an_interval_keeps_the_sign_of_an_end_that_rounds_to_zero():
    assert interval([-1e-7, 0.0123], signed=True).split() == ["[−0.0000,", "+0.0123]"]
    assert interval([None, 2]).split() == ["[–,", "2]"]


def test_rendering_changes_no_run_and_refuses_an_altered_table(tmp_path):
    run = tmp_path / "run"
    (run / "tables").mkdir(parents=True)
    shutil.copy(ROOT / "reports/quick/report.json", run)
    (run / "tables/anchor_check.parquet").write_bytes(b"altered")
    with pytest.raises(InputError, match="holds a run"):
        render(run, run)
    with pytest.raises(InputError, match=r"anchor_check\.parquet is missing, or is not the table"):
        render(run, tmp_path / "page")
