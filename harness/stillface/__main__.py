"""The `stillface` command. This is the one file outside the experiments' packages that names them."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from stillface import suite
from stillface.cli import compare, freeze, judge, plan, verify
from stillface.cli.options import at_home
from stillface.concept.command import directions
from stillface.concept.template import EXAMPLE, concept_suite
from stillface.errors import InputError
from stillface.express01.command import screen
from stillface.suppression.command import basis

app = typer.Typer(
    help="Preregistered interpretability experiments. Run them with `pytest experiments/ -m prereg`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def init(
    folder: Annotated[Path, typer.Argument(callback=at_home)],
    concept: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only a question of your own, with an example to edit.")
    ] = None,
) -> None:
    """Write the experiments, fixtures and studies into a folder, where they are yours to edit."""
    suite.copy_to(folder, None if concept is None else concept_suite(concept))
    if concept not in (None, EXAMPLE):
        print(f"First replace the texts in fixtures/stimuli/, which are about {EXAMPLE}, with your own.")
    print(f"Now: cd {shlex.quote(str(folder))} && pytest experiments/ -m prereg")


for command in (
    init,
    plan.plan,
    freeze.freeze,
    basis,
    directions,
    judge.judge,
    screen,
    verify.verify,
    compare.compare,
):
    app.command()(command)


def main() -> None:
    try:
        app()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
