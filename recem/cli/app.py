"""The ``recem`` program."""

import sys

import typer

from recem import kinds
from recem.cli import process, reports, run, sweep


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    app = typer.Typer(
        help="Hyperparameter studies for concept models, and for your own training code.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.command("run")(run.run_command)
    app.command(cls=sweep.SweepCommand)(sweep.sweep)
    commands = [] if arguments[:1] in (["run"], ["sweep"]) else kinds.commands()  # a study loads no kind but its own
    commands += [reports.status, reports.report, reports.pack, reports.compare]
    for command in commands:
        app.command()(command)
    app.command(cls=reports.AnalyzeCommand)(reports.analyze)
    process.invoke(app, "recem", arguments)
