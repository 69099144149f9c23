"""What deviates from a seal, and what does not."""

import codecs
import hashlib
import json
import shutil

import pytest
from seal.desks import CLAIMS, FIXTURES

from stillface.errors import InputError
from stillface.models.checkpoints import Checkpoint
from stillface.seal import library

RISES = {"rises": "changed"}
STEADY = {"steady[left]": "changed", "steady[right]": "changed"}
GATE = {"ruler_is_straight": "changed"}
# The file, the text and its replacement; what a sentence must say; and the claims that are marked.
EDITS = {
    "threshold": (CLAIMS, "(0.5)", "(0.4)", "(0.5)” became “claim(reading).is_above(0.4)", RISES),
    "hypothesis": (CLAIMS, "reading rises.", "reading moves.", "became “The reading moves.”", RISES),
    "marker": (CLAIMS, "mark.prereg", "mark.exploratory", "marker “prereg” became “exploratory”", RISES),
    "skip": (CLAIMS, "def test_rises", "@pytest.mark.skip\ndef test_rises", "gained the marker “skip", RISES),
    "file's marker": (CLAIMS, "pytest.mark.primary", "", "lost the marker “primary”", GATE | RISES | STEADY),
    "constant": (CLAIMS, "0.25", "0.3", "test_toy.py was changed: MARGIN.", STEADY),
    "altered constant": (CLAIMS, "0.25\n", "0.25\nMARGIN *= 2\n", "was changed: MARGIN.", STEADY),
    "helper": (CLAIMS, "is_within", "is_below", "test_toy.py was changed: is_steady.", STEADY),
    "parameter": (
        CLAIMS, '"right"', '"top"', "was changed: SIDES.",
        {"steady[left]": "changed", "steady[right]": "removed", "steady[top]": "added"},
    ),
    "removal": (CLAIMS, "test_rises", "rises", f"rises ({CLAIMS}) was removed", {"rises": "removed"}),
    "renaming": (
        CLAIMS, "t_rises", "t_grows", f"grows ({CLAIMS}) was added", {"rises": "removed", "grows": "added"},
    ),
    "gate's rule": (FIXTURES, "0.01", "0.02", "was changed: ruler_gate.", GATE),
    "fixture": (FIXTURES, "2.0", "-2.0", "fixtures/toy.py was changed: reading.", RISES),
    "description": (CLAIMS, "Does the", "Might the", "was changed: its description.", {}),
    "conftest": ("conftest.py", "pytest_plugins", "SKIP = []\npytest_plugins", "was changed: SKIP.", {}),
    "settings": ("pytest.ini", "--strict-markers", "-k rises", "pytest.ini was changed.", {}),
    "study": ("toy.toml", "judge", "seed = 3\njudge", "seed was 0 and is now 3.", {}),
    "inherited field": ("fixtures/studies/own.toml", "rank = 16", "rank = 8", "training.rank was 16", {}),
    "stimulus": ("narratives.csv", "sun", "moon", "stimuli “narratives” were changed.", {}),
    "weights": ("toy-model/config.json", "8", "16", 'model.id was "sha256:', {}),
}  # fmt: skip


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_named_and_marks_only_the_claims_that_it_touches(sealed, edit):
    *change, sentence, claims = EDITS[edit]
    sealed.edit(*change)
    prereg = sealed.prereg()
    assert prereg["status"] == "deviated"
    assert sentence in "\n".join(prereg["differences"])
    assert prereg["claims"] == claims


def test_a_setting_on_the_command_line_cannot_pass_for_the_sealed_study(sealed):
    prereg = sealed.prereg('treatment.treated=["toy-model"]', "basis.search=[0.5, 1]")
    assert prereg["status"] == "deviated"
    assert [sentence.split()[2] for sentence in prereg["differences"]] == [
        "basis.search",
        "treatment.treated",
    ]
    assert sealed.prereg("name=other") == {"status": "unsealed"}


def test_a_block_is_not_taken_for_an_equal_fraction_of_the_depth(unsealed):
    unsealed.freeze("--set=basis.layer=1")
    assert unsealed.prereg("basis.layer=1.0")["differences"] == [
        "The setting basis.layer was 1 and is now 1.0."
    ]


@pytest.mark.parametrize("name", ["experiments/conftest.py", "experiments/cutoffs.csv", ".pytest.ini"])
def test_a_new_file_is_named(sealed, name):
    sealed.write(name, "")
    assert sealed.prereg()["differences"] == [f"The file {name} was added."]


def test_modules_and_stimuli_that_only_the_code_names_are_sealed(unsealed):
    unsealed.write("limits.py", "FLOOR = 0.5\nTEXTS = 'mine.csv'\n")
    unsealed.write("fixtures/stimuli/mine.csv", "text\none\n")
    unsealed.edit(CLAIMS, "import pytest", "import pytest\nfrom limits import FLOOR")
    unsealed.edit(CLAIMS, "(0.5)", "(FLOOR)")
    unsealed.freeze()
    unsealed.edit("limits.py", "0.5", "0.1")
    unsealed.edit("fixtures/stimuli/mine.csv", "one", "two")
    prereg = unsealed.prereg()
    assert prereg["claims"] == RISES
    assert prereg["differences"][1:] == [
        "The file fixtures/stimuli/mine.csv was changed.",
        "The file limits.py was changed: FLOOR.",
    ]


def test_a_ready_basis_is_sealed_by_its_contents(unsealed):
    unsealed.write("basis/paper.safetensors", "directions")
    unsealed.write("basis/basis.json", '{"layer": 1}')
    unsealed.freeze("--set=basis.file=basis")
    (unsealed.folder / "basis").rename(unsealed.folder / "moved")
    assert unsealed.prereg("basis.file=moved")["status"] == "sealed"
    assert "cannot be found" in unsealed.prereg("basis.file=basis")["differences"][0]
    unsealed.edit("moved/basis.json", "1", "2")
    assert unsealed.prereg("basis.file=moved")["status"] == "deviated"


def test_a_hub_model_with_no_revision_is_sealed_at_its_commit(unsealed, monkeypatch):
    def serve(commit):
        found = Checkpoint("owner/model", unsealed.folder / "toy-model", commit, on_hub=True)
        monkeypatch.setattr("stillface.seal.settings.find_checkpoint", lambda *_, **__: found)

    serve("old")
    unsealed.freeze("--model=owner/model")
    serve("new")
    assert unsealed.prereg("model.id=owner/model")["differences"] == [
        'The setting model.id was "owner/model@old" and is now "owner/model@new".'
    ]


def test_statistics_and_stage_versions_are_sealed_and_how_a_stage_works_is_not(sealed, tmp_path, monkeypatch):
    copy = shutil.copytree(library.LIBRARY, tmp_path / "library", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(library, "LIBRARY", copy)
    assert all((copy / part).exists() for part in (*library.STATISTICS, *library.STAGES))
    for name in ("cli/plan.py", "models/fast/graphs.py", "models/sampling.py", "suppression/page/plots.py"):
        (copy / name).write_text("")
    stages = copy / "models/stages.py"
    stages.write_text(
        stages.read_text().replace("Sampler", "Faster") + "@staged(version=1)\ndef new(work): ..."
    )
    assert sealed.prereg()["status"] == "sealed"
    stages.write_text(stages.read_text().replace("(version=1, libraries", "(version=2, libraries"))
    for name in ("statistics/estimates.py", "suppression/validity.py"):
        (copy / name).write_text("")
    assert sealed.prereg()["differences"] == [
        "The library's analysis was changed: stage fine_tune, statistics/estimates.py,"
        " suppression/validity.py."
    ]


def test_known_misses_other_studies_and_litter_are_outside_the_seal(sealed):
    for name in ("known-misses.json", "studies/quick.toml", "stimuli/replies.csv", ".DS_Store", "toy.py~"):
        sealed.write(f"fixtures/{name}", "{}")
    assert sealed.prereg()["status"] == "sealed"


def test_line_ends_a_byte_order_mark_and_the_folder_change_no_hash(sealed, unsealed):
    for desk in (sealed, unsealed):
        for file in desk.folder.rglob("*"):
            if file.suffix in (".py", ".csv", ".txt", ".toml", ".lock") or file.name == "severity.json":
                file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert sealed.prereg()["status"] == "sealed"
    assert f"digest: {sealed.prereg()['digest']}\n" in unsealed.freeze()[1]


def test_a_definitions_hash_is_of_its_text_alone_so_it_is_the_same_on_every_python(sealed):
    definitions = sealed.seals()[0]["contents"]["files"][CLAIMS]["definitions"]
    assert hashlib.sha256(b"MARGIN = 0.25").hexdigest().startswith(definitions["MARGIN"])


def rewritten(change):
    def rewrite(text):
        lock = json.loads(text)
        change(lock["studies"])
        return json.dumps(lock)

    return rewrite


DAMAGE = {
    "cut short": (lambda text: text[:200], "not valid JSON"),
    "emptied": (lambda text: "{}", "damaged at format"),
    "later format": (lambda text: text.replace('"format": 1', '"format": 2'), "its format is 2"),
    "rule": (lambda text: text.replace("above(0.5)", "above(0.4)"), "fails its checksum"),
    "date": (rewritten(lambda studies: studies["toy"]["seals"][0].update(at="2020")), "fails its checksum"),
    "no seals": (rewritten(lambda studies: studies["toy"]["seals"].clear()), "damaged at studies.toy.seals"),
    "name": (rewritten(lambda studies: studies.update(other=studies["toy"])), "other fails its checksum"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_lock_is_an_error_and_is_never_written_over(sealed, damage):
    change, message = DAMAGE[damage]
    sealed.lock.write_text(text := change(sealed.lock.read_text()))
    with pytest.raises(InputError, match=message):
        sealed.prereg()
    assert sealed.freeze()[0] == 2
    assert sealed.lock.read_text() == text
