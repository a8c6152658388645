"""A command's process: its exit codes, its signals and its progress bar."""

import gc
import signal
import sys
from typing import TYPE_CHECKING

import typer

from recem.api.progress import LineWatcher, progress_line, trial_lines
from recem.errors import InputError, StudyFailed
from recem.runtime.terminal import fail

if TYPE_CHECKING:
    from recem.records import Progress as StudyProgress


def invoke(app: typer.Typer, name: str, arguments: list[str]) -> None:
    gc.set_threshold(20_000)  # at Python's 700, collecting takes a seventh of the time that imports take
    try:
        app(arguments, prog_name=name)
    except InputError as error:
        fail(str(error), 2)
    except StudyFailed as error:
        fail(str(error), 1)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)


class Screen:
    """Follows a study: a bar and the running trials on a terminal, an occasional line in a log."""

    def __init__(self, with_bar: bool = True) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=Console(file=sys.stdout))
        self.live = Live(self.bar, console=self.bar.console, redirect_stdout=False, transient=True)
        self.task = self.bar.add_task("")
        self.with_bar = with_bar and self.bar.console.is_terminal
        self.lines = LineWatcher(self.notify)

    def notify(self, text: str) -> None:
        self.bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def progress(self, summary: "StudyProgress") -> None:
        if not self.with_bar:
            self.lines.progress(summary)
            return
        from rich.console import Group
        from rich.text import Text

        line = progress_line(summary)
        self.bar.update(self.task, description=line, completed=summary["done"], total=summary["total"])
        self.live.update(Group(self.bar, *map(Text, trial_lines(summary["running_trials"]))))
        self.live.start()

    def close(self) -> None:
        self.live.stop()


def stop_on_signals() -> list[int]:
    """Make Ctrl-C and SIGTERM raise KeyboardInterrupt once; a repeat must not interrupt the clean-up.

    The signal is put in the returned list, because Ray replaces an exception that is raised while it waits.
    """
    received: list[int] = []

    def stop(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    return received
