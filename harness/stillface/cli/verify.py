"""`stillface verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from stillface import suite
from stillface.cli.options import at_home
from stillface.errors import InputError
from stillface.replay.files import listed_files
from stillface.reports.runs import ArchivedRun
from stillface.statistics.records import count_verdicts
from stillface.store.results import file_hash

LIMITS = """\
The report follows from its tables. That does not prove that the tables, the stages' facts and the settings
are what a model gave, that the seal's status is true, or that the page and its figures say what the report
says: a change goes unseen if its hash and all that follows from it were changed too. To rule that out, run
the study again, or compare the hash of report.json with one that was published."""


def verify(
    run: Annotated[
        Path, Argument(metavar="RUN", callback=at_home, help="A run's folder, or its report.json.")
    ],
    folder: Annotated[
        Path | None,
        Option(
            "--suite",
            metavar="DIR",
            callback=at_home,
            help="Whose claims to run; default: the suite here, or the bundled one.",
        ),
    ] = None,
) -> None:
    """Check a run's hashes and recompute its verdicts from its tables. It needs no model."""
    # pytest is slow to import, and the other commands do without it.
    from stillface.plugin.verifying import verify_run

    archived = ArchivedRun(run.absolute())
    root = folder.resolve() if folder else suite.locate(Path.cwd())
    if not (root / "pytest.ini").is_file():
        raise InputError(f"{root} is not a suite: it has no pytest.ini")
    findings, report = verify_run(archived, root), archived.report
    problems = [finding for finding in findings if finding.is_problem]
    for finding in sorted(findings, key=lambda finding: finding.is_problem):
        kind = "PROBLEM" if finding.is_problem else "not checked" if finding.is_unchecked else "note"
        print(f"{kind}: {_printable(finding.text)}")
    if "replay" in report:
        print(f"note: a replay of the {_printable(report['replay']['release'])} release, which skips gates")
    print(f"claims from: {root}")
    print(f"report.json: SHA-256 {file_hash(archived.file)}")
    if problems:
        print(f"NOT VERIFIED: {run}; problems: {len(problems)}")
        raise Exit(1)
    print(LIMITS)
    verdicts = count_verdicts(archived.claims) or "no verdicts"
    outcome = "PARTLY CHECKED" if any(finding.is_unchecked for finding in findings) else "VERIFIED"
    print(f"{outcome}: {run}; {verdicts}; {len(listed_files(report))} files listed")


def _printable(text: str) -> str:
    """A report's own text must not move the cursor, or pass for a line of ours."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
