"""The command line. Each command is a thin call of a Python function, which it imports only when run."""

import sys

import typer

from skincaption.cli import analysis, captions, description, drawing, label, slides, training
from skincaption.core.errors import SkinCaptionError
from skincaption.core.startup import prepare_process

app = typer.Typer(
    help="Describe skin histology in a pathologist's words. For research, not diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (description.demo, description.describe, captions.caption, slides.patches):
    app.command()(command)
app.command("import")(slides.import_captions)
for model_command in (training.check, training.train, analysis.evaluate, analysis.explore, training.export):
    app.command()(model_command)
app.command()(training.crossval)
app.command()(drawing.draw)
app.command()(label.label)


def main() -> None:
    prepare_process()
    try:
        app(prog_name="skincaption")
    except (SkinCaptionError, OSError) as error:
        sys.exit(f"Error: {error}")
