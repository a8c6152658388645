"""Keeps a command's output: all of it in a file, up to a size, and its last lines for messages."""

from collections import deque
from pathlib import Path

from recem.function.command.output import redraws_of
from recem.function.command.process import Stream

MOST_BYTES = 10 * 2**20
"""The most that is kept of one attempt's output. Of more, the first and the last half of that are kept."""
_TAIL_BYTES = 2**16
_LAST_LINES = 20


class Log:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        if self._file.tell():
            self._file.write(b"\n--- recem: the trial runs again ---\n")
        self._room = MOST_BYTES // 2
        self._rest: deque[bytes] = deque()
        """The latest chunks that the file has had no room for."""
        self._rest_bytes = 0
        self._dropped_bytes = 0
        self._tails: dict[Stream | None, bytes] = {"stdout": b"", "stderr": b"", None: b""}

    def add(self, stream: Stream, chunk: bytes) -> None:
        for source in (stream, None):
            self._tails[source] = (self._tails[source] + chunk)[-_TAIL_BYTES:]
        head, rest = chunk[: self._room], chunk[self._room :]
        self._file.write(head)
        self._room -= len(head)
        if rest:
            self._rest.append(rest)
            self._rest_bytes += len(rest)
        while self._rest_bytes > MOST_BYTES // 2:
            dropped = len(self._rest.popleft())
            self._rest_bytes -= dropped
            self._dropped_bytes += dropped

    def last_lines(self, stream: Stream | None = None) -> str:
        """Return the end of one stream, or of both, as a terminal would show it."""
        redrawn = map(redraws_of, self._tails[stream].split(b"\n"))
        return "\n".join([redraws[-1].rstrip() for redraws in redrawn if redraws][-_LAST_LINES:])

    def close(self) -> None:
        with self._file:
            if self._dropped_bytes:
                self._file.write(f"\n--- recem: {self._dropped_bytes:,} bytes are left out ---\n".encode())
            self._file.write(b"".join(self._rest))
