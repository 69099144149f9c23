"""The `stillface` command."""

import sys

import typer

from stillface.cli import basis, compare, freeze, judge, plan, screen, suite, verify
from stillface.errors import InputError

app = typer.Typer(
    help="Preregistered interpretability experiments. Run them with `pytest experiments/ -m prereg`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    suite.init,
    plan.plan,
    freeze.freeze,
    basis.basis,
    judge.judge,
    screen.screen,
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
