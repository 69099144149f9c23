"""`stillface screen`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from stillface import suite
from stillface.cli.options import StoreFolder, at_home, open_store
from stillface.errors import InputError
from stillface.express01.conversations import ConversationFile, TooLong
from stillface.express01.design import Express01
from stillface.express01.screen import PREDICTORS
from stillface.express01.screen import screen as predict_codes
from stillface.lab import Lab
from stillface.reports.archive import REPORT
from stillface.reports.runs import ArchivedRun
from stillface.study.outputs import check_writable, set_aside, write_table


def screen(
    file: Annotated[
        Path,
        Argument(callback=at_home, help="Conversations: JSON rows with `messages`, or a table of prompts."),
    ],
    run: Annotated[
        Path, Option("--run", metavar="RUN", callback=at_home, help="A run's folder, with Express01 in it.")
    ],
    arm: Annotated[Literal["official", "restrained", "warm"], Option(help="Who would reply.")] = "official",
    out: Annotated[
        Path | None, Option(metavar="FILE", callback=at_home, help="Also write the predictions as a table.")
    ] = None,
    store: StoreFolder = None,
) -> None:
    """Predict how expressive the next reply in each conversation would be, with a run's Express01 screen."""
    archived, given = ArchivedRun(run), ConversationFile(file)
    if not (errors := archived.report.get("express01", {}).get("pooled_mae")):
        raise InputError(f"{run} has no screen: none of its Express01 probes was evaluated")
    if out:
        check_writable(out, given.cells, sources=[file, archived.file, archived.folder / REPORT])
    lab = Lab(archived.study(), open_store(store))
    if archived.report.get("stimuli", lab.stimulus_hashes) != lab.stimulus_hashes:
        raise InputError(f"the texts that {run} was made from have changed since; restore them, or run again")
    design = Express01(lab)
    arms = suite.without_home(
        [design.describe_arms(), archived.report["express01"]["arms"]], suite.locate(Path.cwd())
    )
    if arms[0] != arms[1]:
        raise InputError(
            f"the models that {run} was made with have changed since; restore them, or run again"
        )
    lens_file = design.settings.lens.file
    if lens_file and design.lens.key not in {stage["key"] for stage in archived.report["stages"]}:
        raise InputError(f"{lens_file} is not the lens that {run} was made with; restore it, or run again")
    try:
        table = predict_codes(design, archived.table, given.conversations, arm=arm)
    except TooLong as error:
        raise InputError(f"{file}, row {given.rows[error.id]}: {error}") from None
    for name, model in PREDICTORS.items():
        table.insert(table.columns.get_loc(name) + 1, f"{name}_held_out_mae", errors[model])
    print(table.to_string(index=False, float_format="{:.2f}".format))
    print(
        "\nPredicted expression codes, from 0 to 3, each beside that predictor's held-out error in the run."
    )
    for claim in archived.claims:
        if claim.id.startswith("probe_earns_its_cost["):
            print(f"{claim.id}: {claim.verdict}")
    print("The error was measured on two scripted topics, and may be larger on yours.")
    if out:
        kept = set_aside(given.cells, list(table.columns)).set_axis(list(given.rows))
        write_table(out, table.join(kept, on="id"))
