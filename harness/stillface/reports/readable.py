"""The files that make a run readable: `report.html`, `figures/` and `csv/`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow

from stillface import suite
from stillface.errors import InputError, first_line
from stillface.experiment import Experiment
from stillface.reports import spreadsheets
from stillface.reports.archive import REPORT, list_files
from stillface.reports.cache import Cache
from stillface.reports.exhibits import make_exhibits
from stillface.reports.page.rendering import page
from stillface.reports.runs import ArchivedRun
from stillface.store.results import file_hash, sha256
from stillface.study.outputs import write_file

PAGE = "report.html"


@dataclass
class Written:
    # The SHA-256 of each file, by its path in the folder.
    files: dict[str, str] = field(default_factory=dict)
    # A line for each thing that could not be made. It costs none of the others.
    failures: list[str] = field(default_factory=list)


def complete_run(
    folder: Path,
    tables: Mapping[str, bytes],
    experiments: Sequence[Experiment],
    *,
    root: Path,
    cache: Path | None,
) -> list[str]:
    """Add the readable files to a run that is already archived, and say what could not be made."""
    written = Written()
    try:
        _write(folder, ArchivedRun(folder), tables, experiments, written, root=root, kept=Cache(cache))
    except KeyboardInterrupt:
        written.failures.append("the page, the figures and the CSV were interrupted")
    except Exception as error:
        written.failures.append(f"the page, the figures and the CSV were not all made: {_cause(error)}")
    try:
        list_files(folder, written.files)
    except OSError as error:
        written.failures.append(f"report.json does not list the other files: {_cause(error)}")
    return written.failures


def render(run: Path | str, into: Path | str, *, root: Path | str | None = None, csv: bool = True) -> Written:
    """Make an archived run's page, figures and CSV in another folder. The run is left as it is.

    The claims' sources and the experiments' plots come from the suite at `root`; by default, that of the
    working folder.
    """
    archived, folder = ArchivedRun(Path(run)), Path(into)
    if (folder / REPORT).exists():
        raise InputError(f"{folder} holds a run, which is never changed; choose another folder")
    tables = {}
    for name, listed in archived.report["tables"].items():
        archived.table(name)  # It refuses a table that was altered.
        tables[name] = (archived.folder / listed["file"]).read_bytes()
    root, written = Path(root) if root else suite.locate(Path.cwd()), Written()
    _write(
        folder,
        archived,
        tables,
        suite.experiments(suite.locate(root)),
        written,
        root=root,
        kept=Cache(),
        csv=csv,
        afterwards=True,
    )
    return written


def _write(
    folder: Path,
    run: ArchivedRun,
    tables: Mapping[str, bytes],
    experiments: Sequence[Experiment],
    written: Written,
    *,
    root: Path,
    kept: Cache,
    csv: bool = True,
    afterwards: bool = False,
) -> None:
    """`tables` are Parquet files by name. `written` is filled as it goes, so it outlasts an interrupt."""

    def write(path: str, make: Callable[[], bytes]) -> None:
        try:
            data = make()
            write_file(folder / path, data)
            written.files[path] = sha256(data)
        except Exception as error:
            written.failures.append(f"{path} was not written: {_cause(error)}")

    exhibits = make_exhibits(experiments, run.report, tables, kept=kept)
    written.failures += [f"the figure {name} was not drawn: {why}" for name, why in exhibits.failures.items()]
    write(
        PAGE,
        lambda: page(run, experiments, exhibits, root=root, afterwards=afterwards).encode(errors="replace"),
    )
    for name, chart in exhibits.charts.items():
        write(f"figures/{name}.svg", chart["wide"].encode)
    for path, make in _spreadsheets(run.report, tables, kept) if csv else ():
        write(path, make)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or f"{type(error).__name__}: {first_line(error)}"


def _spreadsheets(
    report: Mapping[str, Any], tables: Mapping[str, bytes], kept: Cache
) -> Iterator[tuple[str, Callable[[], bytes]]]:
    yield spreadsheets.CLAIMS_FILE, lambda: spreadsheets.claims_csv(report["claims"])
    code = [file_hash(Path(spreadsheets.__file__)), pyarrow.__version__]
    for name, data in sorted(tables.items()):
        key = [code, sha256(data)]
        yield spreadsheets.table_file(name), partial(kept.get, key, partial(spreadsheets.table_csv, data))
