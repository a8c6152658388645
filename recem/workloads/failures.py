"""What a trial's error becomes in its row, and whether the machine is to blame for it."""

import errno
import os
import re
import traceback
from collections.abc import Iterable
from subprocess import CalledProcessError

from recem.files.credentials import looks_random, secrets_in, without_secrets
from recem.records import Fault, Outcome

_MOST_CHARACTERS = 2000
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)
_KILLED_CODES = (-9, -15, 137, 143)
"""The exit codes after SIGKILL and SIGTERM, as Python and as a shell give them. Windows has no ``signal.SIGKILL``."""
_LOST_WORKER_ERRORS = ("BrokenProcessPool", "TerminatedWorkerError")
_LOST_LOADER = re.compile(r"DataLoader worker \(pid.*\) (is killed by signal|exited unexpectedly)")


def failure(error: BaseException, secrets: Iterable[str] = ()) -> Outcome:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    secrets = [*secrets, *filter(looks_random, secrets_in(os.environ))]
    # Secrets are hidden in a longer text than is kept, since a cut one would not be recognized.
    message = without_secrets(str(error)[: 10 * _MOST_CHARACTERS], secrets)[:_MOST_CHARACTERS]
    text = f"{type(error).__name__}: {message} (in {frame.name}, line {frame.lineno})"
    return Outcome("failed", text.encode(errors="backslashreplace").decode(), fault=_fault_behind(error))


def fault_behind_exit(status: int, last_lines: str) -> Fault | None:
    """Return the machine's fault, if any, that has made a program end with this status."""
    if any(os.strerror(number) in last_lines for number in _DISK_ERRORS):
        return "disk"
    has_lost_worker = any(name in last_lines for name in _LOST_WORKER_ERRORS) or _LOST_LOADER.search(last_lines)
    return "crash" if status in _KILLED_CODES or has_lost_worker else None


def _fault_behind(error: BaseException | None) -> Fault | None:
    """Return the machine's fault, if any, in the whole chain of errors. Libraries wrap such errors in their own."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            return "disk"
        is_killed = isinstance(error, CalledProcessError) and error.returncode in _KILLED_CODES
        if is_killed or type(error).__name__ in _LOST_WORKER_ERRORS or _LOST_LOADER.search(str(error)):
            return "crash"
        error = error.__cause__ or error.__context__
    return None
