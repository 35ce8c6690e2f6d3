"""The command line. Each command is a thin call of a Python function, which it imports only when run."""

import os
import sys

import typer

from skincaption.cli import analysis, captions, training
from skincaption.errors import SkinCaptionError

app = typer.Typer(
    help="Describe skin histology in a pathologist's words. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    training.demo,
    training.check,
    training.train,
    captions.caption,
    analysis.evaluate,
    analysis.explore,
):
    app.command()(command)


def main() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        app(prog_name="skincaption")
    except (SkinCaptionError, OSError) as error:
        sys.exit(f"Error: {error}")
