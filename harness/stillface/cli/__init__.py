"""The `stillface` command."""

import sys

import typer

from stillface.cli import basis, judge, plan, screen, suite
from stillface.errors import InputError

app = typer.Typer(
    help="Preregistered interpretability experiments. Run them with `pytest experiments/ -m prereg`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (suite.init, plan.plan, basis.basis, judge.judge, screen.screen):
    app.command()(command)


def main() -> None:
    try:
        app()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
