"""`stillface plan`."""

from collections.abc import Iterator
from contextvars import copy_context
from typing import Annotated, Literal

from rich import box
from rich.console import Console
from rich.table import Table
from typer import Option

from stillface.cli.options import (
    Checkpoints,
    ModelName,
    Overrides,
    Sham,
    StoreFolder,
    StudyName,
    System,
    Treated,
    open_store,
)
from stillface.errors import InputError
from stillface.lab import Lab
from stillface.models.machines import MACHINES, PLANNED, memory_of, rates_for
from stillface.planning.designs import lay_out, stages_of
from stillface.planning.plans import Plan
from stillface.store.costs import Load
from stillface.study.loading import load_study


def plan(
    study: StudyName = None,
    model: ModelName = None,
    treated: Treated = None,
    sham: Sham = None,
    system: System = None,
    checkpoints: Checkpoints = None,
    overrides: Overrides = None,
    store: StoreFolder = None,
    device: Annotated[
        Literal["h100", "laptop"] | None,
        Option(help="Plan for one 80 GB H100, or a 16 GB laptop, and not this machine."),
    ] = None,
) -> None:
    """Show a study's stages, which are cached, and the time, memory, API calls and cost of the rest."""
    resolved = load_study(
        study,
        model=model,
        treated=treated or (),
        sham=sham,
        system=system,
        checkpoints=checkpoints,
        overrides=overrides or (),
    )
    context = copy_context()
    context.run(PLANNED.set, MACHINES[device] if device else None)
    context.run(_show, Lab(resolved, open_store(store)))


def _show(lab: Lab) -> None:
    planned = Plan(lab, stages_of(lay_out(lab)))
    Console(markup=False, highlight=False, emoji=False).print(_table(planned))
    print(*_notes(planned), *lab.study.left_out.values(), sep="\n", flush=True)
    if obstacles := list(planned.obstacles()):
        raise InputError("\nerror: ".join(obstacles))


def _table(planned: Plan) -> Table:
    table = Table(box=box.SIMPLE, show_edge=False, pad_edge=False, show_footer=True, collapse_padding=True)
    cached = sum(step.cached for step in planned.steps)
    table.add_column("stage", "total", overflow="fold")
    table.add_column("cached", f"{cached} of {len(planned.steps)}", no_wrap=True)
    for heading, total in zip(("time", "memory", "calls", "cost"), _cells(planned.total), strict=True):
        table.add_column(heading, total, justify="right", no_wrap=True)
    for step in planned.steps:
        table.add_row(step.stage.name, *(["yes"] if step.cached else ["no", *_cells(step.load)]))
    return table


def _cells(load: Load) -> list[str]:
    return [
        _duration(load.seconds),
        f"{load.memory / 1e9:.1f} GB" if load.memory else "-",
        f"{load.calls:,}",
        f"${load.dollars:,.2f}",
    ]


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def _notes(planned: Plan) -> Iterator[str]:
    yield "\nThese are estimates. Replies are taken to run to their cap. Downloads and loading are extra."
    for device in sorted({model.device for model in planned.models}):
        memory = memory_of(device)
        yield f"Times are scaled from {rates_for(device).machine}. There are {memory / 1e9:.1f} GB of memory."
        if planned.total.memory > memory:
            yield (
                "The peak is above that. It depends on the weights, training.batch_size,"
                " training.checkpointing and sampling.max_new_tokens."
            )
    if prices := [price for role in planned.roles if (price := role.cost(0, read=0, written=0).price)]:
        yield from dict.fromkeys(prices)
        yield f"The run's spending cap is ${planned.lab.budget.cap:,.2f}."
