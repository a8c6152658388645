"""Tells whether a trial was told to stop. Its code may catch the exception, and return a half-trained result."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MOST_SIGNALS = 65_536


@contextmanager
def noting_interrupts() -> Iterator[Callable[[], bool]]:
    """Yield a test of whether Ctrl-C or SIGTERM has come, even if the trial has set handlers of its own.

    Those are taken out again at the end. Python gives signals to the main thread alone.
    """
    if threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return
    _ignore_signals_of_children()
    received: set[int] = set()
    with ExitStack() as stack:
        reader, writer = map(stack.enter_context, socket.socketpair())
        reader.setblocking(False)
        writer.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False))
        for number in _STOP_SIGNALS:
            if (handler := signal.getsignal(number)) is not None:
                stack.callback(signal.signal, number, handler)
            if callable(handler):
                signal.signal(number, _always_raising(handler, received))

        def was_interrupted() -> bool:
            with suppress(BlockingIOError):
                received.update(reader.recv(_MOST_SIGNALS))
            return not received.isdisjoint(_STOP_SIGNALS)

        yield was_interrupted


def _always_raising(handler: Callable[[int, Any], Any], received: set[int]) -> Callable[[int, Any], None]:
    """Wrap a signal handler so that it records each signal and always raises in this process.

    The command line raises only at the first signal. If a trial swallows that, the next must still get through.
    """
    parent_pid = os.getpid()

    def handle(number: int, frame: Any) -> None:
        received.add(number)
        handler(number, frame)
        if os.getpid() == parent_pid:
            raise KeyboardInterrupt

    return handle


@cache
def _ignore_signals_of_children() -> None:
    # A pool ends its forked workers by SIGTERM, which must not pass for a signal to this process.
    if hasattr(os, "register_at_fork"):  # Windows does not fork
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
