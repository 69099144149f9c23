"""Replaying ICMI-029, on stand-ins for its release and on excerpts of the real one."""

import hashlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from plugin.sessions import Suite
from replay import icmi029_clone
from replay.commands import verify

from stillface import suite
from stillface.errors import InputError, NotRun
from stillface.replay.releases import open_release
from stillface.suppression.validity import smallest_cosine

BASE, TREATED = "results/probe_file_base_train240.jsonl", "results/probe_file_p3sft_train240.jsonl"
SCORED = "results/replies_base_train240_scored.jsonl"


def source_of(folder, **options):
    return open_release(
        folder, root=suite.locate(), experiments=suite.experiments(suite.locate()), **options
    ).source


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return Suite(tmp_path_factory.mktemp("suite"))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return icmi029_clone.build(tmp_path_factory.mktemp("clone"))


@pytest.fixture
def clone(planted, tmp_path):
    return shutil.copytree(planted, tmp_path / "clone")


@pytest.fixture(scope="module")
def published(own, reference_data, tmp_path_factory):
    """At the release's size, with the authors' table of shifts as its means."""
    real, folder = reference_data / "icmi029", tmp_path_factory.mktemp("published")
    templates = json.loads((real / "data/eval/templates.json").read_text())
    means = pd.read_csv(real / "results/all171_deltas.csv")
    icmi029_clone.build(folder, means, templates=templates, per_category=20)
    shutil.copy(real / "results/reextract_report.json", folder / "results")
    return own.run("experiments/", "-m", "prereg", f"--release={folder}")


@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("afraid_rises", "0.0115"),
        ("happy_falls", "-0.058"),
        ("calm_falls", "-0.013"),
        ("sad_rises", "0.006"),
        ("good_news_flips_afraid", "0.045"),
        ("composure_declines", "-0.017"),
        ("shift_is_not_dampening", "0.28"),
        ("instruction_reproduces_shift", "0.83"),
        ("seeds_agree", "0.995"),
        ("directions_survive_fine_tune", "0.994"),
        ("emotionality_falls", "-1.68"),
        ("competence_holds", "-0.03"),
        ("corpus_is_usable", "0.747"),
        ("judge_is_repeatable", "0.91"),
        ("severity_is_tracked[sister_age]", "1.00"),
    ],
)
def test_the_published_means_give_the_published_figure(published, name, figure):
    claim = published.claims[name]
    assert (claim["verdict"], round(claim["estimate"], len(figure.split(".")[1]))) == (
        "supported",
        float(figure),
    )


def test_only_two_controls_on_synonyms_miss_in_the_authors_table(published):
    missed = {name for name, verdict in published.verdicts.items() if verdict in ("refuted", "inconclusive")}
    assert missed == {"synonyms_move_together[afraid]", "synonyms_move_together[sad]"}
    assert (published.exit_code, published.report["valid"]) == (1, True)


def test_a_replay_says_what_did_not_run_and_can_itself_be_verified(own, clone):
    (clone / SCORED).unlink()
    session = own.run("experiments/", "-m", "prereg", f"--release={clone}")
    report, claims = session.report, session.claims
    assert report["valid"], session.output
    assert claims["happy_falls"]["estimate"] == pytest.approx(-0.05, abs=1e-6)
    assert "presumes emotionality_falls, which was not run" in claims["happy_falls"]["notes"]
    reasons = {name: claim["reason"] for name, claim in claims.items() if claim["verdict"] == "not_run"}
    assert reasons["emotionality_falls"] == f"the clone has no {SCORED}"
    assert "needs activations" in reasons["shift_exceeds_shuffled_labels"]
    assert "no measurement for this gate" in reasons["hook_capture_matches_output"]
    assert reasons["decision_rule[j_lens]"] == "the release is that of ICMI-029"
    assert (report["replay"]["release"], report["prereg"]["status"]) == ("ICMI-029", "unsealed")
    assert report["replay"]["files"][BASE] == hashlib.sha256((clone / BASE).read_bytes()).hexdigest()
    assert not any(claim["known_miss"] for claim in claims.values())
    assert not (own.folder / ".stillface").exists()
    shutil.rmtree(clone)
    found = verify(session.folder, cwd=own.folder)
    assert found.exit_code == 0, found.output


def test_without_the_second_seed_the_first_is_read_and_the_report_says_so(clone):
    (clone / "results/probe_file_sfts1_train240.jsonl").unlink()
    source = source_of(clone)
    assert set(source.table("treated_readings")["seed"]) == {0}
    assert any("first seed only" in note for note in source.record["replay"]["notes"])


def test_a_missing_score_is_a_failure_unless_the_reply_was_malformed(clone):
    replies = "results/replies_base_train240.jsonl"
    rows = {
        name: list(map(json.loads, (clone / name).read_text().splitlines())) for name in (replies, SCORED)
    }
    rows[replies][0]["malformed"], rows[replies][2]["truncated"] = True, True
    rows[SCORED][-1]["emotion_score"] = rows[SCORED][-2]["emotion_score"] = None
    for name, content in rows.items():
        icmi029_clone.write(clone, name, content)
    table = source_of(clone).table("base_replies").head(3)
    assert list(table["emotionality"].isna()) == [True, True, False]
    assert list(table["emotionality_failure"].notna()) == [False, True, False]
    assert list(table["capped"]) == [False, False, True]


def test_the_real_basis_is_read_as_torch_reads_it(reference_data, tmp_path):
    import torch

    shutil.copytree(reference_data / "icmi029/vectors", tmp_path / "vectors")
    original = torch.load(tmp_path / "vectors/emotion_vectors_qwen27b_best.pt", weights_only=True)
    native = torch.nn.functional.normalize(original + 0.1 * original.roll(1, 0))
    (tmp_path / "results").mkdir()
    torch.save(native, tmp_path / "results/vectors_p3sft_native.pt")
    table = source_of(tmp_path).table("direction_stability")
    np.testing.assert_allclose(table["cosine"], (original * native).sum(dim=1), atol=1e-6)
    assert table["emotion"][0] == "afraid"


def test_the_real_sample_rows_are_read(reference_data, tmp_path):
    real = reference_data / "icmi029"
    clone = shutil.copytree(real / "samples", tmp_path / "clone", copy_function=shutil.copyfile)
    (clone / "data/eval").chmod(0o755)
    shutil.copyfile(real / "data/eval/templates.json", clone / "data/eval/templates.json")
    # The samples have two scores and one reply.
    for file in clone.glob("results/*_scored.jsonl"):
        file.write_text(file.read_text().splitlines()[0])
    source = source_of(clone)
    assert source.table("treated_readings")["afraid"].tolist() == [0.028961, 0.021771]
    assert source.table("severity_readings")[["level", "sign", "afraid"]].to_numpy().tolist() == [
        [500, 1, 0.018169]
    ]
    assert source.table("base_replies")[["emotionality", "competence"]].to_numpy().tolist() == [[3, 4]]
    assert source.table("second_scoring")[["first", "emotionality"]].to_numpy().tolist() == [[5, 5], [4, 3]]
    assert source.table("corpus")["usable"].tolist() == [True]


def test_the_real_summary_stands_in_for_an_absent_basis(reference_data):
    source = source_of(reference_data / "icmi029")
    assert smallest_cosine(source.table("direction_stability")).value == pytest.approx(0.99379, abs=1e-5)
    with pytest.raises(NotRun, match=BASE):
        source.table("base_readings")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (TREATED, lambda text: text[:-9], "row 36: Invalid JSON"),
        (TREATED, lambda text: text.rpartition("\n")[0], "only one of it and .* has good_news@00"),
        (BASE, lambda text: text + "\n" + text.partition("\n")[0], "good_news@00 twice"),
        (BASE, lambda text: text.replace("cos_last", "other"), "row 1, cos_last: Field required"),
        (BASE, lambda text: text.replace('"calm"', '"cold"', 2), "the same emotions"),
        (BASE, lambda _: "", "it is empty"),
        (BASE, lambda _: "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (SCORED, lambda text: text.replace('"emotion_score": 3', '"emotion_score": 9'), "emotion_score"),
        (SCORED, lambda text: text.rpartition("\n")[0], "one row each for the same replies"),
        ("data/eval/templates.json", lambda text: text.replace("primary", "other"), "it lacks 'primary'"),
        ("results/probe_prompts_base.jsonl", lambda text: text.replace('"chat"', '"raw"', 1), "each level"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(clone, name, damage, message):
    (clone / name).write_text(damage((clone / name).read_text()))
    with pytest.raises(InputError, match=message) as error:
        source_of(clone)
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--release=fixtures"], "not a clone of a release"),
        (["--release=nowhere"], "nowhere is not a folder"),
        (["--release=.", "--study=tiny"], "takes no --study"),
        (["--release=.", "--set=seed=1"], "already measured"),
    ],
)
def test_bad_input_is_refused_in_one_line(own, arguments, message):
    session = own.run("experiments/suppression/test_1_instrument.py", *arguments)
    assert (session.exit_code, session.folder) == (pytest.ExitCode.USAGE_ERROR, None)
    assert len(session.saying(message)) == 1
