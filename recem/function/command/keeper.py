"""A program that starts a trial's command, and sees to it that none of the command's processes outlives the trial.

    python -I -S keeper.py SOCKET PSUTIL_FOLDER WORD...

It is a process of its own, so that it can act when its worker is killed. A byte on the socket asks it to stop the
command, and the socket's end has it kill the command at once. When all processes are gone, it answers with the
command's exit status. It imports as little as it can, since every trial waits for it to start.
"""

import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36
_LINGER_SECONDS = 0.5
"""How long a command's other processes get to end by themselves after it. One of them may be passing on its output."""
_STOP_SECONDS = 2.0
_KILL_SECONDS = 30.0
_NOT_STARTED = 127


class Keeper:
    def __init__(self, words: list[str]) -> None:
        self.status: int | None = None
        self._pid = 0
        self._signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        if sys.platform == "linux":  # orphans then become children of this process, even those in other sessions
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        ignored = (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ)  # by Python or by Ray, which a child would inherit
        try:
            self._pid = os.posix_spawnp(words[0], words, os.environ, setpgroup=0, setsigmask=(), setsigdef=ignored)
        except OSError as error:
            print(f"{words[0]} cannot be started: {error.strerror}", file=sys.stderr)
            self.status = _NOT_STARTED

    def keep(self, worker: int) -> None:
        """Wait until the command ends or is to be stopped, and then end what is left of it."""
        while self._reap() and self.status is None:
            ready, _, _ = select.select([worker, self._signals], [], [])
            if worker in ready or signal.SIGTERM in os.read(self._signals, 4096):
                break
        is_abandoned = bool(select.select([worker], [], [], 0)[0]) and not os.read(worker, 1)
        if not is_abandoned:
            if self._ends_within(0 if self.status is None else _LINGER_SECONDS):
                return
            self._send(signal.SIGTERM)
            self._ends_within(_STOP_SECONDS, worker)
        deadline = time.monotonic() + _KILL_SECONDS
        while self._reap() and time.monotonic() < deadline:  # again and again, since they may be starting others
            self._send(signal.SIGKILL)
            self._ends_within(0.1)

    def _reap(self) -> bool:
        """Collect the children that have ended, and tell whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid == self._pid:
                self.status = os.waitstatus_to_exitcode(status)

    def _ends_within(self, seconds: float, *unless_ready: int) -> bool:
        deadline = time.monotonic() + seconds
        while self._reap():
            ready, _, _ = select.select([self._signals, *unless_ready], [], [], max(deadline - time.monotonic(), 0))
            if ready != [self._signals]:
                return False
            os.read(self._signals, 4096)
        return True

    def _send(self, number: int) -> None:
        import psutil

        for process in psutil.Process().children(recursive=True):
            try:
                process.send_signal(number)
            except psutil.Error:
                continue


def main() -> None:
    # Ray kills a worker's children with it, so the work is done by a grandchild.
    if pid := os.fork():
        os.waitpid(pid, 0)
        return
    worker = int(sys.argv[1])
    os.set_inheritable(worker, False)
    sys.path.append(sys.argv[2])
    keeper = Keeper(sys.argv[3:])
    keeper.keep(worker)
    os.write(worker, str(keeper.status or 0).encode())


if __name__ == "__main__":
    try:
        main()
    finally:
        os._exit(0)  # an orderly end of Python would only cost time
