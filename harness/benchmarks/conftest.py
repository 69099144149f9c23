"""A benchmark times ours and its peers in one run, and saves its rows in `reports/benchmarks/`."""

import json
import platform
import re
import time
from importlib.metadata import version
from pathlib import Path

import pytest
import torch

from stillface.store import Store

RESULTS = Path(__file__).parents[2] / "reports" / "benchmarks"
PRODUCTS = re.compile("nvjet|gemm|aten::mm", re.IGNORECASE)


def pytest_addoption(parser):
    parser.addoption("--rehearse", action="store_true", help="tiny models and sizes; nothing is saved")
    parser.addoption("--blocks", type=int, help="only this many of a large model's blocks; nothing is saved")
    parser.addoption("--results", type=Path, default=RESULTS, help="the folder of the saved results")
    parser.addoption("--profiles", type=Path, help="a folder for a table of our kernels in each benchmark")


@pytest.fixture(scope="session")
def rehearsing(pytestconfig):
    return pytestconfig.getoption("rehearse")


@pytest.fixture
def sized(rehearsing):
    return lambda size: max(2, size // 32) if rehearsing else size


@pytest.fixture(scope="session")
def shelf(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


def finished(run):
    result = run()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result


def seconds_for(run):
    start = time.perf_counter()
    finished(run)
    return time.perf_counter() - start


def kernels_of(run):
    """Each kernel's seconds, launches and name, the slowest first."""
    on_gpu = torch.cuda.is_available()
    activity = torch.profiler.ProfilerActivity.CUDA if on_gpu else torch.profiler.ProfilerActivity.CPU
    with torch.profiler.profile(activities=[activity]) as profile:
        finished(run)
    own = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    return sorted(((getattr(e, own) / 1e6, e.count, e.key) for e in profile.key_averages()), reverse=True)


class Race:
    """Ours is timed by pytest-benchmark, after a warm-up that is reported apart. Medians are compared."""

    def __init__(self, benchmark, request):
        self.benchmark, self.request, self.rows, self.notes = benchmark, request, [], {}

    def ours(self, work, run, *, warm_up=None, rounds=1, amount=1, unit="s"):
        """`amount` is the tokens that a run makes, for a rate, or else the steps that it takes."""
        self.notes["warm_up_seconds"] = round(seconds_for(warm_up or run), 1)
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        result = self.benchmark.pedantic(finished, args=(run,), rounds=rounds)
        if torch.cuda.is_available():
            self.notes["peak_gib"] = round(torch.cuda.max_memory_allocated() / 2**30, 1)
        self.work, self.unit, self.each = work, unit, self.benchmark.stats.stats.median / amount
        print(f"\n{work}: {self.figure(self.each)} {unit} {self.notes}", flush=True)
        if folder := self.request.config.getoption("profiles"):
            self.profile(warm_up or run, folder / f"{self.request.node.name}.txt")
        return result

    def peer(self, name, run, *, warm_up=None, rounds=1, amount=1):
        finished(warm_up or run)
        times = sorted(seconds_for(run) for _ in range(rounds))
        each = times[len(times) // 2] / amount
        figures = {"ours": self.figure(self.each), "peer": self.figure(each), "peer_name": name}
        self.rows.append(
            {"work": self.work, **figures, "unit": self.unit, "speedup": round(float(each / self.each), 2)}
        )
        print(self.rows[-1], flush=True)

    def alone(self):
        """Save our figure with no peer beside it."""
        self.rows.append({"work": self.work, "ours": self.figure(self.each), "unit": self.unit})
        print(self.rows[-1] | self.notes, flush=True)

    def figure(self, seconds):
        return float(f"{1 / seconds if self.unit.endswith('/s') else seconds:.4g}")

    def note_products(self, run):
        products = [seconds for seconds, _, name in kernels_of(run) if PRODUCTS.search(name)]
        self.notes["seconds_in_matrix_products"] = round(sum(products), 3)

    def profile(self, run, file):
        kernels = kernels_of(run)
        lines = [f"{1000 * seconds:9.1f} ms {count:7} {name[:150]}" for seconds, count, name in kernels[:40]]
        with file.open("a") as table:
            table.write("\n".join([f"{1000 * sum(row[0] for row in kernels):9.1f} ms in all", *lines, ""]))


@pytest.fixture
def race(benchmark, request):
    race = Race(benchmark, request)
    yield race
    option = request.config.getoption
    if not race.rows or option("rehearse") or option("blocks"):
        return
    processor = f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    machine = torch.cuda.get_device_name() if torch.cuda.is_available() else processor
    about = {"machine": machine, "threads": torch.get_num_threads()}
    about |= {name: version(name) for name in ("torch", "transformers", "peft")}
    file = option("results") / ("cpu.json" if request.path.stem == "test_cpu" else "h100.json")
    rows = [
        row for row in (json.loads(file.read_text()) if file.exists() else []) if row["work"] != race.work
    ]
    rows += [row | race.notes | about for row in race.rows]
    file.write_text(json.dumps(sorted(rows, key=lambda row: row["work"]), indent=1) + "\n")
