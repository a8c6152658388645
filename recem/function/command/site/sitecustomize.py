"""Notes the files that a command's Python processes open, so that recem can tell when its inputs change.

Python loads this file at its start, because its folder is on the command's PYTHONPATH. The command may run another
Python, without recem, so this imports nothing else. It then loads the ``sitecustomize`` whose place it has taken.
"""

import os
import sys

_MOST_FILES = 200
"""As in recem's own trace: one more file of a type than this shows that their folder is crowded."""
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_EVENTS = {"open", "os.rename", "os.listdir", "os.scandir", "sqlite3.connect"}
_LIBRARY = os.path.dirname(os.__file__)
_TRACE = os.environ.get("RECEM_TRACE", "")
_noted: "dict[tuple, set[str]]" = {}


def _hook(event: str, arguments: tuple) -> None:
    if event not in _EVENTS:
        return
    try:
        if event == "open":
            flags = arguments[2]
            _note("written" if flags & _WRITES else "named" if flags & os.O_RDWR else "read", arguments[0])
        elif event == "os.rename":
            _note("written", arguments[1])
        elif event == "sqlite3.connect":
            _note("named", arguments[0])
        elif arguments[0] not in sys.path and "importlib" not in sys._getframe(1).f_code.co_filename:
            _note("listed", arguments[0])
    except (TypeError, ValueError, OSError):  # such as a descriptor in place of a path
        return


def _note(use: str, given: str) -> None:
    path = os.path.abspath(os.fsdecode(given))
    if path == _TRACE or path.startswith(_LIBRARY) or "-packages/" in path:
        return
    names = _noted.setdefault((use, os.path.dirname(path), os.path.splitext(path)[1]), set())
    if len(names) <= _MOST_FILES and path not in names:
        names.add(path)
        with open(_TRACE, "ab", buffering=0) as trace:
            trace.write(os.fsencode(use + " " + path + "\0"))


def _load_the_other() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if _TRACE and hasattr(sys, "addaudithook"):
        sys.addaudithook(_hook)
    _load_the_other()
