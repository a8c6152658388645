"""Messages, progress and exit codes."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, NoReturn

import typer

from recem.errors import InputError

_LINE_SECONDS = 15


def notify(text: str) -> None:
    """Everything but a command's result goes to stderr."""
    print(text, file=sys.stderr, flush=True)


def fail(text: str, code: int) -> NoReturn:
    notify(f"Error: {text}")
    raise SystemExit(code)


def invoke(app: typer.Typer, name: str, arguments: list[str]) -> None:
    try:
        app(arguments, prog_name=name)
    except InputError as error:
        fail(str(error), 2)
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


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def progress_line(summary: dict[str, Any]) -> str:
    parts = [f"{summary['phase']}: {summary['done']}/{summary['total']} trials"]
    parts += [f"{count} {status}" for status, count in summary["statuses"].items() if count and status != "complete"]
    if best := summary["best"]:
        parts.append(f"best {best['metric']} {best['value']:.4f}")
    if summary["seconds_left"]:
        parts.append(f"about {duration(summary['seconds_left'])} left")
    return ", ".join(parts)


class Screen:
    """Follows a study: a bar on a terminal, an occasional line in a log."""

    def __init__(self, with_bar: bool = True) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        self.bar = Progress(*columns, console=Console(file=sys.stdout), redirect_stdout=False, transient=True)
        self.task = self.bar.add_task("")
        self.with_bar = with_bar
        self.printed, self.phase, self.line = 0.0, "", ""

    def notify(self, text: str) -> None:
        self.bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def progress(self, summary: dict[str, Any]) -> None:
        if self.with_bar and self.bar.console.is_terminal:
            self.bar.start()
            self.bar.update(
                self.task, description=progress_line(summary), completed=summary["done"], total=summary["total"]
            )
        elif (line := progress_line(summary)) != self.line and (
            summary["phase"] != self.phase or time.monotonic() - self.printed > _LINE_SECONDS
        ):
            self.printed, self.phase, self.line = time.monotonic(), summary["phase"], line
            self.notify(line)

    def close(self) -> None:
        if self.bar.live.is_started:
            self.bar.stop()


def follow(epochs: Iterable[tuple[str, float, float]]) -> None:
    """Run a trial's epochs, with an occasional line if they take long."""
    printed = time.monotonic()
    for stage, progress, monitor in epochs:
        if time.monotonic() - printed > _LINE_SECONDS:
            printed = time.monotonic()
            notify(f"{progress:.0%} of the {stage} stage's epochs are done; validation loss {monitor:.4f}")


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
