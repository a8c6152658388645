"""What a trial's error becomes in its row, and whether the machine is to blame for it."""

import errno
import os
import re
import signal
import traceback
from collections.abc import Iterable
from subprocess import CalledProcessError

from recem.files.credentials import looks_random, secrets_in, without_secrets
from recem.records import Fault, Outcome

_LONGEST = 2000
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)
_KILLED = [code for number in (signal.SIGKILL, signal.SIGTERM) for code in (-number, 128 + number)]
"""A process's exit codes, as Python and as a shell gives them."""
_LOST_HELPERS = ("BrokenProcessPool", "TerminatedWorkerError")
_LOST_LOADER = re.compile(r"DataLoader worker \(pid.*\) (is killed by signal|exited unexpectedly)")


def failure(error: BaseException, secrets: Iterable[str] = ()) -> Outcome:
    place = traceback.extract_tb(error.__traceback__)[-1]
    known = [*secrets, *filter(looks_random, secrets_in(os.environ))]
    message = without_secrets(str(error)[: 10 * _LONGEST], known)[:_LONGEST]  # a cut secret would not be recognized
    text = f"{type(error).__name__}: {message} (in {place.name}, line {place.lineno})"
    return Outcome("failed", text.encode(errors="backslashreplace").decode(), fault=_fault_behind(error))


def _fault_behind(error: BaseException | None) -> Fault | None:
    """Libraries wrap such errors in their own, so the whole chain is read."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, OSError) and error.errno in _OF_THE_DISK:
            return "disk"
        is_killed = isinstance(error, CalledProcessError) and error.returncode in _KILLED
        if is_killed or type(error).__name__ in _LOST_HELPERS or _LOST_LOADER.search(str(error)):
            return "crash"
        error = error.__cause__ or error.__context__
    return None
