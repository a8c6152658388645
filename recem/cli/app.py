"""The ``recem`` program."""

import sys

import typer

from recem.cli import reports, run, terminal
from recem.concept.cli import models, trials

app = typer.Typer(
    help="Hyperparameter studies for concept models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run.run_command)
for command in (
    trials.train,
    trials.data,
    reports.status,
    reports.report,
    reports.pack,
    reports.compare,
    reports.analyze,
    models.export,
    models.predict,
):
    app.command(cls=reports.AnalyzeCommand if command is reports.analyze else None)(command)


def main() -> None:
    terminal.invoke(app, "recem", sys.argv[1:])
