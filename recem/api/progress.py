"""A study's progress in words."""

import sys
import time
from typing import Any

from recem.errors import Notify
from recem.throttle import SILENT_SECONDS


def to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def progress_line(summary: dict[str, Any]) -> str:
    parts = [f"{summary['phase']}: {summary['done']}/{summary['total']} trials"]
    parts += [f"{count} {status}" for status, count in summary["statuses"].items() if count and status != "complete"]
    if best := summary["best"]:
        value = best["value"]
        parts.append(
            f"best {best['metric']} {value:.4f}" if abs(value) >= 0.01 else f"best {best['metric']} {value:.3g}"
        )
    if summary["seconds_left"]:
        parts.append(f"about {duration(summary['seconds_left'])} left")
    return ", ".join(parts)


class LineWatcher:
    """Follows a study with a line for each phase, and an occasional one in between."""

    def __init__(self, write: Notify = to_stderr) -> None:
        self._write = write
        self._written_at = 0.0
        self._phase = ""
        self._line = ""

    def notify(self, text: str) -> None:
        self._write(text)

    def progress(self, summary: dict[str, Any]) -> None:
        line = progress_line(summary)
        is_due = summary["phase"] != self._phase or time.monotonic() - self._written_at > SILENT_SECONDS
        if is_due and line != self._line:
            self._written_at = time.monotonic()
            self._phase = summary["phase"]
            self._line = line
            self._write(line)
