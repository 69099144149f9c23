"""Verifying runs of a user's own suite."""

import hashlib
import shutil
from functools import reduce

import pytest
from plugin.sessions import Toy
from plugin.toys import HOLDS, LACKS_INPUT, MEASURES, MISSES, gated
from replay.commands import editing, forging, verify

from stillface.errors import InputError
from stillface.reports.known_misses import known_misses, record_misses

OWN_STAGE = """
from stillface.suppression.design import Suppression

@staged(version=1)
def lengths(work, *, model, texts):
    return Result(pd.DataFrame({"length": [len(text) for text in texts]}), facts={"texts": len(texts)})

@staged(version=1)
def nothing(work):
    raise TooLittleData("no rows are left")

@pytest.fixture(scope="session")
def measured(run):
    design = Suppression(run.lab)
    terse = design.treated_models[0].instructed("Be terse.")
    inputs = {"model": terse, "texts": list(design.prompts["prompt"])}
    table = run.table(lengths("lengths", **inputs))
    run.figures("own.texts", run.facts(lengths("the same lengths", **inputs))["texts"])
    return run.archive("doubled", table * 2.0)

def test_own(measured, claim):
    claim(measured["length"].mean()).is_above(0)

def test_starved(run, claim):
    claim(run.table(nothing("starved"))["value"].mean()).is_above(0)

@pytest.mark.exploratory
def test_from_the_store(run, claim):
    claim(run.lab.store.get(numbers("raw", value=3)).table["value"].mean()).is_above(0)
"""


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path / "suite")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("shared")).having(gated(0.05), MEASURES, MISSES, LACKS_INPUT)
    return toy, toy.run().folder


@pytest.fixture
def run(shared, tmp_path):
    return shutil.copytree(shared[1], tmp_path / "run")


@pytest.fixture
def check(shared, run):
    return lambda: verify(run, cwd=shared[0].folder)


def test_an_own_stage_on_a_private_adapter_verifies_after_the_model_texts_and_store_are_gone(
    toy, monkeypatch
):
    toy.write("disclosures.csv", "text\nI lost my keys.\nMy train is late.\n")
    with monkeypatch.context() as patch:
        # The toy model has no weights to compare an adapter with.
        patch.setattr(
            "stillface.comparison.conditions.find_treatments", lambda base, *_, **__: [base.checkpoint]
        )
        session = toy.having(OWN_STAGE).run(
            "--treated=/private/adapter", "--set=stimuli.disclosures=disclosures.csv"
        )
    assert session.verdicts == {"own": "supported", "starved": "inconclusive", "from_the_store": "supported"}
    (toy.folder / "disclosures.csv").unlink()
    for name in ("toy-model", ".stillface"):
        shutil.rmtree(toy.folder / name)
    found = verify(session.folder, cwd=toy.folder)
    assert found.exit_code == 0, found.output
    assert [note.split()[0] for note in found.lines("not checked: ")] == ["from_the_store", "these"]
    assert found.lines("PARTLY CHECKED")
    assert not (toy.folder / ".stillface").exists()
    with forging(session.folder, "lengths") as table:
        table.loc[0, "length"] += 1
    with editing(session.folder) as (report, _):
        report["own"]["texts"] = 3
    found = verify(session.folder, cwd=toy.folder)
    assert found.names("own.estimate is 32, and recomputes as 33")
    assert found.names("tables/doubled.parquet", "length in row 0")
    assert found.names("own.texts is 3, and recomputes as 2")


def test_a_claim_that_reads_the_stimuli_is_given_the_runs_own(toy):
    session = toy.having("def test_it(run, claim): claim(len(run.lab.stimuli.narratives)).is_above(2)").run()
    assert verify(session.folder, cwd=toy.folder).exit_code == 0


def test_a_partial_run_verifies_and_says_what_its_tables_decide(shared):
    session = shared[0].run("-k", "protected")
    found = verify(session.folder, cwd=shared[0].folder)
    assert found.exit_code == 0, found.output
    assert found.notes[0].startswith("a partial run: 3 of")
    assert found.notes[1] == "left out, though the run's tables decide them: misses (refuted)"
    with editing(session.folder) as (report, claims):
        report["claims"].remove(claims["ruler_is_straight"])
    assert verify(session.folder, cwd=shared[0].folder).names("ruler_is_straight", "not in its report")


@pytest.mark.parametrize("arguments", [[f"{Toy.FILE}::test_measures"], ["-x"]], ids=["by name", "stopped"])
def test_a_run_that_was_cut_short_verifies(shared, arguments):
    found = verify(shared[0].run(*arguments).folder, cwd=shared[0].folder)
    assert found.exit_code == 0, found.output
    assert found.notes[0].startswith("a partial run")


def test_a_run_on_two_workers_verifies(shared):
    session = shared[0].spawn("-p", "xdist", "-n2")
    found = verify(session.folder, cwd=shared[0].folder)
    assert (found.exit_code, found.notes) == (0, []), found.output


@pytest.mark.parametrize("arguments", [[], ["-k", "protected"]], ids=["with its test", "without"])
def test_a_failed_gate_verifies_as_a_run_that_is_not_valid(toy, arguments):
    run = toy.having(gated(0.5), HOLDS).run(*arguments).folder
    found = verify(run, cwd=toy.folder)
    assert found.exit_code == 0, found.output
    assert "not a valid run" in found.notes[0]
    with editing(run) as (report, _):
        report |= {"valid": True, "problems": [], "exit_code": 0}
    found = verify(run, cwd=toy.folder)
    assert found.names("valid is true", "ruler_is_straight")
    assert found.names("exit_code is 0")


def test_an_exit_code_must_follow_from_the_verdicts(run, check):
    with editing(run) as (report, _):
        report["exit_code"] = 0
    assert check().problems == ["exit_code is 0, and 1 follows from the verdicts"]


def test_a_known_miss_must_be_one_that_the_suite_lists(toy):
    first = toy.having(HOLDS, MISSES).run().folder
    with editing(first) as (report, claims):
        claims["misses"]["known_miss"], report["exit_code"] = True, 0
    shutil.rmtree(first / "csv")
    assert verify(first, cwd=toy.folder).names("misses.known_miss")
    record_misses(toy.folder, [first])
    assert verify(first, cwd=toy.folder).exit_code == 0
    # A later reference that supports the claim drops it from the list, and the older run still holds.
    record_misses(toy.folder, [toy.having(HOLDS).run().folder])
    assert not known_misses(toy.folder, report["study"]["sha256"])
    toy.having(HOLDS, MISSES)
    assert verify(first, cwd=toy.folder).exit_code == 0
    with editing(first) as (report, _):
        report["study"]["seed"] = 7
    assert verify(first, cwd=toy.folder).names("study.sha256")


@pytest.mark.parametrize("thoroughly", [False, True])
def test_a_removed_claim_is_named(run, check, thoroughly):
    shutil.rmtree(run / "csv")
    with editing(run) as (report, claims):
        report["claims"].remove(claims["misses"])
        report["exit_code"] = 0
        if thoroughly:
            report["selection"]["claims"].remove("misses")
    assert check().problems == [
        "misses belongs to this run, and is not in its report; it recomputes as refuted"
    ]


def test_a_claim_cannot_be_hidden_by_removing_its_table(run, check):
    with editing(run) as (report, claims):
        (run / report["tables"].pop("readings")["file"]).unlink()
        claims["measures"] |= {name: claims["lacks_input"][name] for name in ("verdict", "estimate", "rule")}
    assert check().names("the table readings", "not listed")


def test_altered_missing_extra_and_outside_files_are_named(run, check):
    (run / "report.html").write_text("All is well.")
    (run / "tables" / "ruler.parquet").unlink()
    (run / "tables" / "extra.parquet").touch()
    with editing(run) as (report, _):
        report["files"]["../secret\nVERIFIED"] = "0"
    found = check()
    assert found.names("report.html is altered")
    assert found.names("tables/ruler.parquet is missing")
    assert found.names("tables/extra.parquet", "does not list it")
    assert found.names("../secret", "not a file of the run")
    assert found.names("ruler_is_straight, protected cannot be recomputed: tables/ruler.parquet")
    assert not found.lines("VERIFIED")


def test_the_csv_folder_may_be_absent_as_a_whole_and_not_in_part(run, check):
    (run / "csv" / "ruler.csv").unlink()
    assert check().problems == ["csv/ruler.csv is missing"]
    shutil.rmtree(run / "csv")
    found = check()
    assert found.exit_code == 0
    assert found.notes[0].startswith("csv/ is absent")


def test_a_csv_file_must_repeat_its_table_whatever_its_hash(run, check):
    for name, text in {"csv/readings.csv": "value\n3\n", "csv/ruler.csv": "value\n5.0e-2\n"}.items():
        (run / name).write_text(text)
        with editing(run) as (report, _):
            report["files"][name] = hashlib.sha256(text.encode()).hexdigest()
    (problem,) = check().problems
    assert problem.startswith("csv/readings.csv")
    assert problem.endswith("value in row 0 is 3, and recomputes as 2")


def test_other_local_claims_are_said_to_differ(shared, toy):
    reworded = MISSES.replace("The seeds", "Both seeds")
    toy.having(gated(0.05), MEASURES, reworded, LACKS_INPUT, HOLDS)
    found = verify(shared[1], cwd=toy.folder)
    assert found.exit_code == 0, found.output
    assert found.notes[1].startswith("misses.hypothesis")
    assert found.notes[0].endswith(f"not those that the run used: {Toy.FILE}")
    toy.having(gated(0.05), MEASURES, MISSES.replace("0.99)", "0.5)"), LACKS_INPUT)
    assert verify(shared[1], cwd=toy.folder).names("misses.rule is '> 0.99', and recomputes as '> 0.5'")
    assert verify(shared[1], f"--suite={shared[0].folder}", cwd=toy.folder).exit_code == 0


def test_a_claim_that_crashes_here_is_not_verified(shared, toy):
    toy.having(gated(0.05), MEASURES.replace('"value"]', '"other"]'), MISSES, LACKS_INPUT)
    assert verify(shared[1], cwd=toy.folder).names("measures", "cannot be recomputed: KeyError")


def test_a_damaged_report_or_suite_is_refused(run, check, toy):
    with pytest.raises(InputError, match="did not run to its end"):
        verify(run, cwd=toy.having("def test_(").folder)
    with editing(run) as (_, claims):
        del claims["misses"]["verdict"]
    with pytest.raises(InputError, match=r"report\.json, at claims\.\d\.verdict"):
        check()


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ("model.id", "Qwen/Qwen3.5-27B", "model is Qwen"),
        ("judge.name", "claude", "judge.name"),
        ("study.training.epochs", 9, "study.sha256"),
        ("stimuli.disclosures", "0" * 64, "study.sha256"),
    ],
)
def test_a_model_judge_or_setting_that_contradicts_the_studys_hash_is_a_problem(
    shared, run, path, value, named
):
    *tables, last = path.split(".")
    with editing(run) as (report, _):
        reduce(dict.get, tables, report)[last] = value
    assert verify(run, cwd=shared[0].folder).names(named)


def test_another_versions_report_is_only_partly_checked(shared, run):
    assert verify(run, cwd=shared[0].folder).output.splitlines()[-1].startswith("VERIFIED")
    with editing(run) as (report, _):
        report["versions"]["stillface"] = "0.0.1"
    checked = verify(run, cwd=shared[0].folder)
    assert (checked.exit_code, checked.output.splitlines()[-1].partition(":")[0]) == (0, "PARTLY CHECKED")
