"""The `stillface` command. This is the one file outside the experiments' packages that names them."""

import sys

import typer

from stillface.cli import compare, freeze, judge, plan, suite, verify
from stillface.errors import InputError
from stillface.express01.command import screen
from stillface.suppression.command import basis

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
    basis,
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
