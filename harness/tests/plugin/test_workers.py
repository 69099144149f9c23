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
WAITS = """
@staged(version=1)
def waits(work):
    Path("begun").touch()
    time.sleep(120)

def test_waits(run, claim):
    run.table(waits("first"))
"""


def timeless(report):
    stages = sorted((stage["name"], stage["key"], stage["cached"]) for stage in report["stages"])
    return {**report, **dict.fromkeys(["run", "started", "seconds", "peak_memory_gb"]), "stages": stages}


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
    session = toy.having(gated(0.5), SHARED_STAGES).run(*TWO_WORKERS, "-k", "total")
    assert (session.exit_code, session.verdicts) == (2, {"ruler_is_straight": "refuted"})
    assert len(session.saying("NOT A VALID RUN")) == 1


def test_a_dead_worker_makes_the_run_invalid_and_leaves_a_report(toy):
    session = toy.having("def test_dies(claim): os._exit(1)", HOLDS).run(*ONE_WORKER)
    assert session.report["problems"] == ["a worker died in experiments/test_toy.py::test_dies"]
    assert (session.exit_code, session.report["complete"]) == (2, False)


def test_bad_input_is_one_line_on_workers_too(toy):
    session = toy.having(HOLDS, MISSES).run(*ONE_WORKER, "--set=sampling.temprature=1")
    assert (session.exit_code, len(session.saying("temprature"))) == (4, 1)
    assert not (toy.folder / "reports").exists()


def test_stopping_at_the_first_miss_exits_with_1_on_workers_too(toy):
    session = toy.having(MISSES, STRADDLES, HOLDS).run(*ONE_WORKER, "-x")
    assert (session.exit_code, session.report["valid"]) == (1, True)


@pytest.mark.parametrize("workers", [[], ONE_WORKER], ids=["serial", "on a worker"])
def test_a_real_ctrl_c_in_the_first_stage_leaves_an_incomplete_report(toy, workers):
    # A shell starts its background jobs with Ctrl-C ignored, and children inherit that.
    toy.write("conftest.py", "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)")
    process = toy.having(WAITS).start(*workers)
    while not (toy.folder / "begun").exists() and process.poll() is None:
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT)
    session = toy.finish(process)
    assert (session.exit_code, session.report["valid"], session.report["complete"]) == (2, False, False)
    assert session.report["study"]["name"] == "toy"
