"""Runs one command under its keeper, and passes on its output as it comes."""

import os
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Literal

import psutil

from recem.search.protocols import Slot

Stream = Literal["stdout", "stderr"]
Listener = Callable[[Stream, bytes], None]

_KEEPER = Path(__file__).with_name("keeper.py")
_MOST_AT_ONCE = 2**20
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def search_path() -> str:
    """Return where a command's program is looked for. Last comes this Python's folder, which may not be activated."""
    return os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])


def environment_for(slot: Slot) -> dict[str, str]:
    """Return this process's environment, narrowed to what a trial has been granted."""
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]  # on Ray, the granted one is the only one
    return {
        **os.environ,
        **dict.fromkeys(_THREAD_VARIABLES, str(slot.threads)),
        "CUDA_VISIBLE_DEVICES": "" if slot.device == "cpu" else first_gpu,
        "PATH": search_path(),
        "PWD": str(Path.cwd()),
        "PYTHONUNBUFFERED": "1",  # or a pipe would get its lines only at the end
        "COLUMNS": "250",  # or Rich would break a line between a metric and its value
    }


def run_command(words: Sequence[str], environment: Mapping[str, str], record: Listener, read: Listener) -> int:
    """Run a command, and return its exit status. However this call ends, the command's processes have ended before.

    ``record`` gets all of the output. ``read`` gets it too, until it raises, which stops the command.
    """
    ours, theirs = socket.socketpair()
    keeper = [sys.executable, "-I", "-S", str(_KEEPER), str(theirs.fileno()), str(Path(psutil.__file__).parents[1])]
    with theirs:
        process = subprocess.Popen(
            [*keeper, *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # so that a signal for this process's group leaves the keeper to do its job
        )
    with process, ours:
        try:
            _follow(process, ours, [record, read])
        except BaseException:
            _ask_to_stop(ours)
            _follow(process, ours, [record])
            raise
        return int(ours.recv(16) or -signal.SIGKILL)


def _ask_to_stop(keeper: socket.socket) -> None:
    with suppress(OSError):  # the command has already ended
        keeper.send(b"s")


def _follow(process: subprocess.Popen, keeper: socket.socket, listeners: Sequence[Listener]) -> None:
    """Pass on the output until the keeper answers."""
    assert process.stdout is not None and process.stderr is not None
    pipes: dict[Stream, int] = {"stdout": process.stdout.fileno(), "stderr": process.stderr.fileno()}
    with selectors.DefaultSelector() as selector:
        selector.register(keeper, selectors.EVENT_READ)
        for pipe in pipes.values():
            os.set_blocking(pipe, False)
            selector.register(pipe, selectors.EVENT_READ)
        has_ended = False
        while not has_ended:
            has_ended = any(key.fileobj is keeper for key, _ in selector.select())
            chunks = {stream: _waiting_in(pipe) for stream, pipe in pipes.items()}
            for stream in (stream for stream, chunk in chunks.items() if chunk == b""):
                selector.unregister(pipes.pop(stream))
            # What comes on both at once has no known order. A result is likelier on stdout, so that is taken as last.
            for listener, (stream, chunk) in product(listeners, reversed(chunks.items())):
                if chunk:
                    listener(stream, chunk)


def _waiting_in(pipe: int) -> bytes | None:
    """Return what a pipe holds, None if that is nothing yet, or no bytes at its end."""
    try:
        return os.read(pipe, _MOST_AT_ONCE)
    except BlockingIOError:
        return None
