"""Watches the trial that runs in this process, and interrupts it once it is past the timeout."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from recem.errors import InputError
from recem.execution.monitoring.activity import Activity
from recem.records import RunningTrial

_POLL_SECONDS = 0.25


class TimedOut(BaseException):
    """Raised in a trial that is past the timeout. It is no ``Exception``, so ``except Exception`` lets it through."""


def check_can_interrupt() -> None:
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "pthread_kill"):
        raise InputError("With --address none, --timeout works only in the main thread. Leave out one of the two.")


class Watchdog:
    def __init__(self, activity: Activity, publish: Callable[[list[RunningTrial]], None]) -> None:
        self._activity = activity
        self._publish = publish
        self._stopped = threading.Event()
        self._is_armed = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._activity.timeout is not None:
                # Not SIGALRM, which a trial may use itself. This one is ignored where it has no handler.
                previous_handler = signal.signal(signal.SIGURG, self._interrupt)
                stack.callback(signal.signal, signal.SIGURG, previous_handler or signal.SIG_DFL)
            thread = threading.Thread(target=self._watch, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(self._stopped.set)
            yield

    @contextmanager
    def armed(self) -> Iterator[None]:
        """Mark the only block in which ``TimedOut`` may be raised."""
        self._is_armed = True
        try:
            yield
        finally:
            self._is_armed = False

    def _watch(self) -> None:
        while not self._stopped.wait(_POLL_SECONDS):
            if self._activity.check():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            self._publish(self._activity.snapshot())

    def _interrupt(self, number: int, frame: object) -> None:
        if self._is_armed and self._activity.check():
            self._activity.reset_silence()  # its clean-up gets time too
            raise TimedOut
