"""Keeps a line for every epoch from flooding the terminal."""

import time

from recem.errors import Notify

SILENT_SECONDS = 15


def occasionally(notify: Notify) -> Notify:
    """Return a ``notify`` that passes a line on only if none has been for a while."""
    last = time.monotonic()

    def pass_on(line: str) -> None:
        nonlocal last
        if time.monotonic() - last > SILENT_SECONDS:
            last = time.monotonic()
            notify(line)

    return pass_on
