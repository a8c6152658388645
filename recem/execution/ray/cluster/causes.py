"""Why a worker's process died: from Ray's error, and from what the process left on its node."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MOST_CHARACTERS = 400
_TAIL_BYTES = 16_384
_CRASH_LINE = re.compile(r"^(Fatal Python error: .*|\*\*\* SIG\w+ received|terminate called.*|\s*what\(\): .*)", re.M)
_KNOWN_ERRORS = {
    "running low on memory": "it ran out of memory, and Ray ended it",
    "killed by `ray.kill`": "it was ended by ray.kill",
    "connection error code 2": "it was killed or crashed, perhaps for want of memory",
}
_NODE_DEATH = ("node has died", "node died", "node was terminated")


class Process(NamedTuple):
    """A worker, as it describes itself before a trial."""

    node_id: str
    log: str | None
    """The file that takes its prints."""
    error_log: str | None
    oom_kills: int
    """How many processes the node's kernel had ended for want of memory until then."""

    @staticmethod
    def this(node_id: str) -> "Process":
        return Process(node_id, _file_behind(1), _file_behind(2), _oom_kills())


def examine(process: Process) -> str | None:
    """Return why a process died, or None if it has left no trace. This must run on the process's node."""
    with suppress(OSError), Path(process.error_log or "").open("rb") as log:
        log.seek(max(os.fstat(log.fileno()).st_size - _TAIL_BYTES, 0))
        if crash_lines := _CRASH_LINE.findall(log.read().decode(errors="replace")):
            return f"it crashed ({crash_lines[-1].strip()[:_MOST_CHARACTERS]})"
    if _oom_kills() > process.oom_kills:
        return "it probably ran out of memory, since the system has ended a process there for that reason"
    return None


def summary_of(error: str) -> str:
    """Return one clause for an error of Ray's, which takes many lines."""
    for phrase, meaning in _KNOWN_ERRORS.items():
        if phrase in error:
            return meaning
    # Ray indents an actor's ids with a tab.
    lines = [line.strip() for line in error.splitlines() if line.strip() and not line.startswith("\t")]
    return lines[-1][:_MOST_CHARACTERS].rstrip(".") if lines else "Ray gives no reason"


def is_node_death(error: str) -> bool:
    return any(phrase in error.lower() for phrase in _NODE_DEATH)


def _file_behind(descriptor: int) -> str | None:
    file = Path(f"/proc/self/fd/{descriptor}").resolve()
    return str(file) if file.is_file() else None


def _oom_kills() -> int:
    """Return how many processes the kernel has ended for want of memory, also at a container's or a job's limit."""
    with suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)$", Path("/proc/vmstat").read_text(), re.M):
            return int(match[1])
    return 0
