"""A study's progress in words."""

import time
from collections import Counter
from typing import TYPE_CHECKING

from recem.errors import Notify, duration
from recem.runtime.terminal import to_stderr
from recem.runtime.throttle import SILENT_SECONDS

if TYPE_CHECKING:
    import pandas as pd

    from recem.records import Progress, RunningTrial

MANY_FAILED = 1 / 3
"""The share of failed trials above which a study's results are not to be taken as they are."""
TRIALS_SHOWN = 8
_SHOWN_AFTER_SECONDS = 5


def progress_line(summary: "Progress") -> str:
    parts = [f"{summary['phase']}: {summary['done']}/{summary['total']} trials"]
    parts += [f"{count} {status}" for status, count in summary["statuses"].items() if count and status != "complete"]
    if best := summary["best"]:
        precision = ".4f" if abs(best["value"]) >= 0.01 else ".3g"
        parts.append(f"best {best['metric']} {best['value']:{precision}}")
    if summary["seconds_left"]:
        bound = "at least" if summary["timed_from_cache"] else "about"
        parts.append(f"{bound} {duration(summary['seconds_left'])} left")
    return ", ".join(parts)


def trial_lines(trials: list["RunningTrial"], most: int | None = TRIALS_SHOWN) -> list[str]:
    """Return a line for each running trial, and one for where its prints go."""
    from recem.records import Report  # it loads NumPy, which `recem --help` must not wait for

    lines = []
    for trial in trials[:most]:
        where = f" on {trial['node']}" if trial["node"] else ""
        line = f"  {trial['trial_id']}{where}: {Report(trial['stage'], trial['epoch'], trial['values'])}"
        if trial["may_hang"] or trial["silent_seconds"] > SILENT_SECONDS:
            line += f"; silent for {duration(trial['silent_seconds'])}"
        lines.append(f"{line}, and may hang" if trial["may_hang"] else line)
        if trial["log"]:
            lines.append(f"    prints: {trial['log']}")
    if most is not None and len(trials) > most:
        lines.append(f"  and {len(trials) - most} more; `recem status` lists them all")
    return lines


def many_failed(trials: "pd.DataFrame") -> bool:
    return (trials["status"] == "failed").sum() > MANY_FAILED * len(trials)


def failure_warning(trials: "pd.DataFrame") -> str | None:
    """Return the warning for a study that has ended with failed trials, or None if none failed."""
    errors = Counter(trials.loc[trials["status"] == "failed", "error"])
    if not errors:
        return None
    ((error, count),) = errors.most_common(1)
    text = f"{errors.total()} of {len(trials)} trials failed"
    if many_failed(trials):
        text += ", which is too many to rely on the results"
    return f"{text}. The error of {count}: {error}\nOnce that is mended, add --retry-failed."


class LineWatcher:
    """Follows a study with a line for each phase, and an occasional one in between."""

    def __init__(self, write: Notify = to_stderr) -> None:
        self._write = write
        self._written_at = 0.0
        self._phase = ""
        self._line = ""

    def notify(self, text: str) -> None:
        self._write(text)

    def progress(self, summary: "Progress") -> None:
        long_running = [trial for trial in summary["running_trials"] if trial["seconds"] > _SHOWN_AFTER_SECONDS]
        line = "\n".join([progress_line(summary), *trial_lines(long_running)])
        is_due = summary["phase"] != self._phase or time.monotonic() - self._written_at > SILENT_SECONDS
        if is_due and line != self._line:
            self._written_at = time.monotonic()
            self._phase = summary["phase"]
            self._line = line
            self._write(line)
