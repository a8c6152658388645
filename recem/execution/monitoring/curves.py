"""Learning curves while they grow: who is told of them, and the TensorBoard files."""

import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from recem.errors import Notify
from recem.files.folder import Folder
from recem.records import Outcome, Report
from recem.search.trials import TrialSpec

_EVENTS_FILE = "events.out.tfevents.recem"


class CurveListener:
    """A receiver of learning curves. It ignores the events whose methods it does not override."""

    def start(self, spec: TrialSpec) -> None:
        """Note that an attempt at a trial begins."""

    def report(self, spec: TrialSpec, reports: list[Report]) -> None:
        """Take the reports of epochs that have ended."""

    def end(self, spec: TrialSpec, outcome: Outcome) -> None:
        """Note that a trial has ended for good."""

    def close(self) -> None:
        """Finish up after the study."""


class Listeners:
    """Several listeners behind the interface of one. One that raises is dropped, since no result depends on it."""

    def __init__(self, listeners: dict[str, CurveListener], notify: Notify) -> None:
        self._listeners = listeners
        self._notify = notify

    def start(self, spec: TrialSpec) -> None:
        self._dispatch(lambda listener: listener.start(spec))

    def report(self, spec: TrialSpec, reports: list[Report]) -> None:
        if epochs := [report for report in reports if report.epoch is not None]:
            self._dispatch(lambda listener: listener.report(spec, epochs))

    def end(self, spec: TrialSpec, outcome: Outcome) -> None:
        self._dispatch(lambda listener: listener.end(spec, outcome))

    def close(self) -> None:
        self._dispatch(lambda listener: listener.close())

    def _dispatch(self, call: Callable[[CurveListener], None]) -> None:
        for name, listener in list(self._listeners.items()):
            try:
                call(listener)
            except Exception as error:
                del self._listeners[name]
                self._notify(f"Warning: the study goes on without {name}: {type(error).__name__}: {error}")
                with suppress(Exception):
                    listener.close()


class TensorBoardFiles(CurveListener):
    """Writes ``tensorboard/TRIAL/`` in the store. A remote store gets a trial's file when the trial ends.

    TensorBoard's own writer would keep a thread and a file open for each running trial, and sync at each flush.
    """

    def __init__(self, store: Folder) -> None:
        self._store = store
        self._scratch = tempfile.TemporaryDirectory(prefix="recem-")
        self._begun: set[str] = set()

    def start(self, spec: TrialSpec) -> None:
        """Begin the trial's file anew, since a new attempt reports the epochs of its checkpoint again."""
        self._begun.discard(spec.trial_id)

    def report(self, spec: TrialSpec, reports: list[Report]) -> None:
        is_begun = spec.trial_id in self._begun
        self._begun.add(spec.trial_id)
        self._file(spec).parent.mkdir(parents=True, exist_ok=True)
        opening = [] if is_begun else [Event(wall_time=time.time(), file_version="brain.Event:2")]
        with self._file(spec).open("ab" if is_begun else "wb") as file:
            for event in [*opening, *map(_event, reports)]:
                RecordWriter(file).write(event.SerializeToString())

    def end(self, spec: TrialSpec, outcome: Outcome) -> None:
        if spec.trial_id in self._begun and not self._store.local:
            self._store.write(_events_path(spec), self._file(spec).read_bytes())
            self._file(spec).unlink()
        self._begun.discard(spec.trial_id)

    def close(self) -> None:
        self._scratch.cleanup()

    def _file(self, spec: TrialSpec) -> Path:
        return (self._store.local or Path(self._scratch.name)) / _events_path(spec)


def _events_path(spec: TrialSpec) -> str:
    return f"tensorboard/{spec.trial_id}/{_EVENTS_FILE}"


def _event(report: Report) -> Event:
    values = [Summary.Value(tag=name, simple_value=value) for name, value in report.named_values.items()]
    return Event(wall_time=time.time(), step=report.epoch, summary=Summary(value=values))
