"""Messages, progress and exit codes."""

import gc
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

import typer

from recem.api.progress import LineWatcher, progress_line, to_stderr, trial_lines
from recem.errors import InputError, StudyFailed


def fail(text: str, code: int) -> NoReturn:
    to_stderr(f"Error: {text}")
    raise SystemExit(code)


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


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """What libraries and users' files print must not mix with the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)  # compiled code writes to the descriptor
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def show(result: dict[str, Any], lines: list[str], as_json: bool) -> None:
    from recem.records import strict_json

    print(json.dumps(strict_json(result)) if as_json else "\n".join(lines))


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

    def progress(self, summary: dict[str, Any]) -> None:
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
    """Ctrl-C and SIGTERM raise KeyboardInterrupt once; a repeat must not interrupt the clean-up.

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
