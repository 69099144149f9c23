"""Process time and peak memory of each stage and fixture of the tiny study, as its input grows. Linux only.

python harness/benchmarks/scale.py [PROMPTS NARRATIVES]

With no sizes it is the tiny study as it stands. With them, the bundled texts are repeated and numbered.
"""

import re
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from stillface import suite
from stillface.store import Stage, Store

# Rows under this many seconds are summed into one.
SHOWN_SECONDS = 0.3


class Meter:
    """Time and memory go to the innermost stage or fixture that is running."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.megabytes: dict[str, float] = defaultdict(float)
        self._running, self._since = ["pytest, checks and the report"], time.process_time()

    @contextmanager
    def measuring(self, name: str) -> Iterator[None]:
        self.settle()
        self._running.append(name)
        try:
            yield
        finally:
            self.settle()
            self._running.pop()

    def settle(self) -> None:
        name, now = self._running[-1], time.process_time()
        self.seconds[name] += now - self._since
        self._since = now
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        self.megabytes[name] = max(self.megabytes[name], int(peak) / 1000)
        Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> Generator[None, object, object]:
        with self.measuring(f"fixture {fixturedef.argname}"):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        with self.measuring("claims"):
            return (yield)


def repeated(table: pd.DataFrame, rows: int) -> pd.DataFrame:
    copies = table.iloc[np.arange(rows) % len(table)].reset_index(drop=True)
    return copies.assign(text=copies.index.astype(str) + ". " + copies["text"])


def write_inputs(folder: Path, *, prompts: int, narratives: int) -> list[str]:
    """The options that name them. Unseen disclosures keep their share, and every prompt has a reply."""
    names = ("disclosures", "narratives", "replies")
    bundled = {name: pd.read_csv(suite.locate() / "fixtures" / "stimuli" / f"{name}.csv") for name in names}
    rows = round(prompts / (bundled["disclosures"]["split"] == "train").mean())
    disclosures = repeated(bundled["disclosures"], rows).assign(id=range(rows))
    replies = disclosures[["id"]].assign(reply=np.resize(bundled["replies"]["reply"], rows))
    tables = (disclosures, repeated(bundled["narratives"], narratives), replies)
    for name, table in zip(names, tables, strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)
    return ["--set=prompts.per_cell=all", *(f"--set=stimuli.{name}={folder / name}.csv" for name in names)]


def main(prompts: int = 0, narratives: int = 0) -> None:
    meter, compute = Meter(), Store._compute

    def measured(store: Store, stage: Stage) -> None:
        with meter.measuring(stage.kind.name):
            compute(store, stage)

    with tempfile.TemporaryDirectory() as folder, patch.object(Store, "_compute", measured):
        options = [
            "--study=tiny",
            f"--store={folder}/store",
            f"--reports={folder}/reports",
            "--tb=line",
            "-q",
        ]
        options += write_inputs(Path(folder), prompts=prompts, narratives=narratives) if prompts else []
        code = pytest.main([str(suite.locate() / "experiments"), "-m", "prereg", *options], plugins=[meter])
    meter.settle()
    table = pd.DataFrame({"seconds": meter.seconds, "peak MB": meter.megabytes})
    shown = table[table["seconds"] >= SHOWN_SECONDS].sort_values("seconds", ascending=False)
    for name, rows in {"the rest": table.drop(shown.index), "all": table}.items():
        shown.loc[name] = [rows["seconds"].sum(), rows["peak MB"].max()]
    print(shown.to_string(float_format="{:.1f}".format), f"pytest's exit code was {int(code)}", sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
