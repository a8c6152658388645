"""What the running trials are doing, and which of them have fallen silent."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from recem.errors import Notify, duration
from recem.records import Report, RunningTrial

LEAST_SILENCE = 30.0
"""The shortest silence, in seconds, that is worth a warning."""
TIMES_THE_USUAL = 10
TIMES_THE_LONGEST = 2
_SILENCE_WITHOUT_PEERS = 1800.0
_MOST_PEERS = 200
_LEAST_HEARTBEATS = 3
"""The heartbeats that a running trial must have sent before its pace says anything."""


@dataclass
class TrialActivity:
    started: float
    last_heartbeat: float
    node: str | None = None
    log: str | None = None
    """The file on its node that takes its prints."""
    latest: Report = Report("starting")  # noqa: RUF009
    heartbeats: int = 0
    longest_silence: float = 0.0
    is_suspect: bool = False


class Activity:
    def __init__(self, timeout: float | None, notify: Notify, clock: Callable[[], float] = time.monotonic) -> None:
        self.timeout = timeout
        self.running: dict[str, TrialActivity] = {}
        self._notify = notify
        self._clock = clock
        self._peer_silences: deque[float] = deque(maxlen=_MOST_PEERS)
        """The longest silence of each trial that has run to its end."""

    def start(self, trial_id: str) -> TrialActivity:
        self.running[trial_id] = TrialActivity(started=self._clock(), last_heartbeat=self._clock())
        return self.running[trial_id]

    def advance(self, trial_id: str, report: Report | None = None) -> None:
        """Record a heartbeat, which is any sign that the trial makes progress."""
        trial = self.running[trial_id]
        trial.longest_silence = max(trial.longest_silence, self._clock() - trial.last_heartbeat)
        trial.last_heartbeat = self._clock()
        trial.heartbeats += 1
        trial.is_suspect = False
        trial.latest = report or trial.latest
        trial.log = trial.latest.log or trial.log

    def end(self, trial_id: str, is_complete: bool) -> float:
        """Stop following a trial, and return the seconds that it ran."""
        if trial_id not in self.running:
            return 0.0
        self.advance(trial_id)
        trial = self.running.pop(trial_id)
        if is_complete:
            self._peer_silences.append(trial.longest_silence)
        return self._clock() - trial.started

    def reset_silence(self) -> None:
        """Count every trial's silence from now, after a time in which the trials could not be heard."""
        for trial in self.running.values():
            trial.last_heartbeat = self._clock()

    def check(self) -> list[str]:
        """Warn of each trial that is silent far beyond its peers, and return those that are past the timeout."""
        running = self.running.copy()  # another thread may be running the trials
        under_way = [trial for trial in running.values() if trial.heartbeats >= _LEAST_HEARTBEATS]
        silences = list(self._peer_silences) or [trial.longest_silence for trial in under_way]
        suspect_after = _SILENCE_WITHOUT_PEERS
        if silences:
            suspect_after = max(LEAST_SILENCE, TIMES_THE_USUAL * median(silences), TIMES_THE_LONGEST * max(silences))
        overdue = []
        for trial_id, trial in running.items():
            silence = self._clock() - trial.last_heartbeat
            if self.timeout is not None and silence > self.timeout:
                overdue.append(trial_id)
            elif silence > suspect_after and not trial.is_suspect:
                trial.is_suspect = True
                self._notify(self._warning(trial_id, trial, silences))
        return overdue

    def _warning(self, trial_id: str, trial: TrialActivity, silences: list[float]) -> str:
        where = f" on {trial.node}" if trial.node else ""
        text = f"Warning: trial {trial_id}{where} has been silent for {duration(self._clock() - trial.last_heartbeat)}"
        if silences:
            text += f", where {duration(max(median(silences), 1))} is usual"
        if self.timeout is None:
            return f"{text}. It may hang. With --timeout, such a trial is ended and run again."
        return f"{text}. It is ended at {duration(self.timeout)}."

    def snapshot(self) -> list[RunningTrial]:
        """Return the running trials for the terminal and ``recem status``: the suspects first, then the oldest."""
        now = self._clock()
        ordered = sorted(self.running.copy().items(), key=lambda pair: (not pair[1].is_suspect, pair[1].started))
        return [
            {
                "trial_id": trial_id,
                "node": trial.node,
                "stage": trial.latest.stage,
                "epoch": trial.latest.epoch,
                "values": trial.latest.main_values,
                "seconds": now - trial.started,
                "silent_seconds": now - trial.last_heartbeat,
                "may_hang": trial.is_suspect,
                "log": trial.log,
            }
            for trial_id, trial in ordered
        ]
