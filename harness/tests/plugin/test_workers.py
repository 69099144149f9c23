"""Runs that are spread over xdist workers, and real signals."""

import os
import signal
import time

import pytest
from plugin.toys import HOLDS, LACKS_DATA, LACKS_INPUT, MISSES, STRADDLES, gated

ONE_WORKER, TWO_WORKERS = (["-p", "xdist.plugin", "-n", count] for count in "12")
# Each stage waits until two have begun, so the test passes only if the workers divide them.
SHARED_STAGES = """
@staged(version=1)
def shared(work, *, value):
    result = numbers.function(work, value=value)
    deadline = time.monotonic() + 120
    while "PYTEST_XDIST_WORKER" in os.environ and Path("computed").read_text().count("part") < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result

@pytest.fixture(scope="session")
def total(run, ruler_gate):
    stages = [shared(f"part {n}", value=n) for n in range(4)]
    run.prepare(*stages)
    run.figures("toy.parts", len(stages))
    return sum(run.table(stage)["value"].sum() for stage in stages)

@pytest.mark.presumes("misses")
@pytest.mark.parametrize("threshold", range(8))
def test_total(total, threshold, claim):
    claim(total).is_above(threshold)
"""
DIES_ONCE = """
@staged(version=1)
def pieces(work, *, after):
    def piece(n):
        with open("computed", "a") as log:
            print(n, file=log)
        if n == 1 and "PYTEST_XDIST_WORKER" in os.environ:
            os.kill(os.getpid(), signal.SIGKILL)
        return Result()

    return [work.once(str(n), lambda: piece(n)) for n in range(3)][-1]

def test_pieces(run, claim):
    run.prepare(pieces("pieces", after=numbers("earlier", value=1)))
    claim(1).is_above(0)
"""
# On a worker, the seed ends only once the sham has been begun.
DESIGN = """
from stillface.plugin import lookahead

@staged(version=1)
def tune(work, *, value):
    result = numbers.function(work, value=value)
    deadline = time.monotonic() + 60
    while "PYTEST_XDIST_WORKER" in os.environ and "sham" not in Path("computed").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result

class Design:
    spare_model = property(lambda self: tune("unselected", value=3))
    seed_model = property(lambda self: tune("seed", value=1))
    sham_model = property(lambda self: tune("sham", value=2))

    def stages_for(self, fixtures):
        return [self.seed_model, self.sham_model, *([self.spare_model] if "spare" in fixtures else [])]

if "PYTEST_XDIST_WORKER" in os.environ:
    lookahead.lay_out = lambda lab, experiments: [Design()]
"""
ONE_LONG_TEST = """
def test_long(run, claim):
    run.prepare(Design().seed_model, Design().sham_model)
    claim(1).is_above(0)

def test_short(claim):
    while not Path("computed").exists():
        time.sleep(0.01)
    claim(1).is_above(0)
"""
SEED_AND_SHAM = """
@pytest.fixture(scope="session")
def seed(run):
    return run.table(Design().seed_model)["value"].sum()

@pytest.mark.parametrize("n", range(4))
def test_seed(seed, n, claim):
    claim(seed).is_above(0)

def test_sham(run, seed, claim):
    claim(run.table(Design().sham_model)["value"].sum()).is_above(seed)

@pytest.fixture
def spare(run):
    run.prepare(Design().spare_model)

def test_unselected(spare, claim):
    claim(1).is_above(0)
"""
WAITS = """
@staged(version=1)
def waits(work):
    Path("begun").touch()
    time.sleep(120)

def test_waits(run, claim):
    run.table(waits("first"))
"""


def timeless(report):
    stages = [(stage["name"], stage["key"], stage["cached"]) for stage in report["stages"]]
    # The page shows the times, so its hash goes with them.
    files = {**report["files"], "report.html": None}
    occasional = dict.fromkeys(["run", "started", "seconds", "peak_memory_gb"])
    return {**report, **occasional, "stages": stages, "files": files}


def test_two_workers_give_the_serial_report_and_compute_each_stage_once(toy):
    toy.having(SHARED_STAGES, gated(0.0), HOLDS, MISSES, STRADDLES, LACKS_DATA, LACKS_INPUT)
    spread = toy.run(*TWO_WORKERS, "-k", "not holds")
    computed = sorted((toy.folder / "computed").read_text().splitlines())
    assert computed == ["part 0", "part 1", "part 2", "part 3", "ruler"]
    assert list((toy.folder / "reports").iterdir()) == [spread.folder]
    serial = toy.run("--store=other", "-k", "not holds")
    assert timeless(spread.report) == timeless(serial.report)
    assert (spread.exit_code, spread.outcomes["failed"]) == (1, serial.outcomes["failed"])


def test_a_deselected_gate_fails_the_run_on_workers_too(toy):
    session = toy.having(gated(0.5), MISSES, SHARED_STAGES).run(*TWO_WORKERS, "-k", "total")
    assert (session.exit_code, session.verdicts) == (2, {"ruler_is_straight": "refuted", "misses": "refuted"})
    assert len(session.saying("NOT A VALID RUN")) == 1


def test_a_dead_worker_makes_the_run_invalid_and_leaves_a_report(toy):
    session = toy.having("def test_dies(claim): os._exit(1)", HOLDS).run(*ONE_WORKER)
    assert session.report["problems"] == ["a worker died in experiments/test_toy.py::test_dies"]
    assert (session.exit_code, session.report["complete"]) == (2, False)


def test_after_a_worker_dies_a_rerun_redoes_only_its_unfinished_piece(toy):
    assert toy.having(DIES_ONCE).run(*ONE_WORKER).exit_code == 2
    assert toy.run().exit_code == 0
    assert (toy.folder / "computed").read_text().split() == ["earlier", "0", "1", "1", "2"]


def test_a_waiting_worker_begins_later_work_of_the_same_sort_and_the_report_does_not_show_it(toy):
    toy.having(DESIGN, SEED_AND_SHAM)
    spread = toy.run(*TWO_WORKERS, "-k", "not unselected")
    assert spread.exit_code == 0, spread.output
    assert sorted((toy.folder / "computed").read_text().split()) == ["seed", "sham"]
    assert timeless(spread.report) == timeless(toy.run("--store=other", "-k", "not unselected").report)


def test_a_worker_with_no_tests_left_takes_a_share_of_anothers_stages(toy):
    assert toy.having(DESIGN, ONE_LONG_TEST).run(*TWO_WORKERS).exit_code == 0
    assert sorted((toy.folder / "computed").read_text().split()) == ["seed", "sham"]


def test_bad_input_is_one_line_on_workers_too(toy):
    session = toy.having(HOLDS, MISSES).run(*ONE_WORKER, "--set=sampling.temprature=1")
    assert (session.exit_code, len(session.saying("temprature"))) == (4, 1)
    assert not (toy.folder / "reports").exists()


def test_stopping_at_the_first_miss_exits_with_1_on_workers_too(toy):
    session = toy.having(MISSES, STRADDLES, HOLDS).run(*ONE_WORKER, "-x")
    assert (session.exit_code, session.report["valid"]) == (1, True)


@pytest.mark.parametrize(
    ("ending", "workers"),
    [("SIGINT", []), ("SIGINT", ONE_WORKER), ("SIGTERM", []), ("SIGTERM", ONE_WORKER), ("SIGHUP", [])],
    ids=["Ctrl-C", "Ctrl-C on a worker", "SIGTERM", "SIGTERM on a worker", "SIGHUP"],
)
def test_a_real_signal_in_the_first_stage_leaves_an_incomplete_report(toy, ending, workers):
    # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
    toy.write_conftest(
        "from signal import *\nsignal(SIGINT, default_int_handler)\nsignal(SIGHUP, SIG_DFL)",
    )
    process = toy.having(WAITS).start(*workers)
    while not (toy.folder / "begun").exists() and process.poll() is None:
        time.sleep(0.05)
    os.killpg(process.pid, signal.Signals[ending])
    session = toy.finish(process)
    assert (session.exit_code, session.report["valid"], session.report["complete"]) == (2, False, False)
    assert session.report["study"]["name"] == "toy"
