"""One driver per store. A dead driver's lock ends by itself."""

import json
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from recem.cache.hashing import digest
from recem.errors import InputError
from recem.files.folder import Folder
from recem.records import RunningTrial

_FILE = "driver.json"
_BEAT_SECONDS = 2.0
_DEAD_SECONDS = 12.0


class Heartbeat:
    """A file that says every few seconds that the driver lives, how many trials can run at once, and what they do."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.owner = uuid.uuid4().hex
        self.host = digest(socket.gethostname())[:16]
        self.slots = 1
        self.running: list[RunningTrial] = []
        self.usurped = False
        self.stopped = threading.Event()
        self.also: Callable[[], None] = lambda: None
        """What else is written at each beat, and at the end."""

    def beat(self) -> None:
        beat: dict[str, Any] = {"owner": self.owner, "host": self.host, "time": time.time()}
        beat |= {"slots": self.slots, "running": self.running}
        self.folder.write(_FILE, json.dumps(beat).encode())
        self.also()

    def keep_beating(self) -> None:
        while not (self.usurped or self.stopped.wait(_BEAT_SECONDS)):
            self.beat_unless_usurped()

    def beat_unless_usurped(self) -> None:
        with suppress(OSError):  # a failed write of a trial is what stops the study
            self.usurped = _read(self.folder).get("owner", self.owner) != self.owner
            if not self.usurped:
                self.beat()


def driver(folder: Folder) -> dict[str, Any]:
    """Return the living driver's last heartbeat, or an empty dict if there is none."""
    beat = _read(folder)
    return beat if time.time() - beat.get("time", 0) < _DEAD_SECONDS else {}


@contextmanager
def locked(folder: Folder) -> Iterator[Heartbeat]:
    """Hold a store by heartbeats and, where the folder has locks, by a lock, which the system undoes on any death.

    A free lock spares the wait for a dead driver's beat only if that was on this host. Some shared file systems keep
    each host's locks apart.
    """
    busy = InputError(f"Another driver is running a study in {folder.location}. Stop it, or choose another --out.")
    heartbeat = Heartbeat(folder)
    with ExitStack() as stack:
        try:
            has_lock = folder.local is not None and _take_lock(folder.local, stack)
            is_known_free = has_lock and _read(folder).get("host", heartbeat.host) == heartbeat.host
            if not is_known_free and _still_beating(folder):
                raise busy
            heartbeat.beat()
        except Timeout:
            raise busy from None
        except OSError as error:
            raise InputError(f"{folder.location} cannot be written to: {error.strerror or error}") from None
        if not has_lock:
            time.sleep(1)  # of two drivers that start together, the later write wins
            if _read(folder).get("owner") != heartbeat.owner:
                raise busy
        thread = threading.Thread(target=heartbeat.keep_beating, daemon=True)
        thread.start()
        try:
            yield heartbeat
        finally:
            heartbeat.stopped.set()
            thread.join()
            if not heartbeat.usurped:
                with suppress(OSError):
                    heartbeat.also()
                    folder.delete(_FILE)


def _take_lock(folder: Path, stack: ExitStack) -> bool:
    """Lock a folder until the stack is closed. Return False if its file system has no locks."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # The fallback is a file that a killed driver would leave behind.
        stack.enter_context(FileLock(folder / ".lock", blocking=False, fallback_to_soft=False))
    except Timeout:
        raise
    except OSError:  # a folder that cannot be written to fails at the first beat
        return False
    return True


def _still_beating(folder: Folder) -> bool:
    """Tell whether another driver lives. It waits for a new beat, since the clocks of two machines may differ."""
    last = _read(folder)
    until = time.monotonic() + _DEAD_SECONDS
    while last and time.monotonic() < until:
        time.sleep(0.5)
        if (now := _read(folder)) != last:
            return bool(now)
    return False


def _read(folder: Folder) -> dict[str, Any]:
    try:
        return dict(json.loads(folder.read(_FILE) or b"{}"))
    except (ValueError, TypeError):
        return {}
