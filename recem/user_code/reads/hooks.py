"""Notes what this process and its forked children open, list, run and look up while a trial runs."""

import json
import os
import shlex
import sys
import tempfile
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from recem.user_code.objects import is_own_module

MOST_FILES = 200
"""The most files of one type that are followed one by one. More are followed by their folders."""
_WRITES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_EVENTS = {"open", "os.listdir", "os.scandir", "os.rename", "os.system", "subprocess.Popen", "sqlite3.connect"}
_FORWARDING_MODULES = {"os", "collections.abc", "_collections_abc", "posixpath"}
"""The modules that look a variable up on their caller's behalf."""

Files = dict[tuple[str, str], set[str]]
"""Names by their folder and suffix. Each set holds at most one more than ``MOST_FILES``."""


class Trace:
    """A record of what trials touch. It stays from trial to trial, so that a known file costs one look-up."""

    active: "Trace | None" = None

    def __init__(self, modules: Container[str]) -> None:
        self.modules = modules
        self.files: dict[str, Files] = {use: defaultdict(set) for use in ("read", "written")}
        self.listed: set[str] = set()
        self.named: set[str] = set()
        """The words of commands, and the paths that were opened for either reading or writing."""
        self.variables: set[str] = set()
        self.whole_environment: object = None
        """The place where code goes through all variables, as to pass them on. That reads none in particular."""
        self._process = os.getpid()
        self._from_children = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    @contextmanager
    def noting(self) -> Iterator[None]:
        _install_hook()
        environ_class = type(os.environ)
        os.environ.__class__ = _WatchedEnvironment
        Trace.active = self
        try:
            yield
        finally:
            Trace.active = None
            os.environ.__class__ = environ_class
            self._from_children.seek(0)
            for line in self._from_children.read().splitlines():
                with suppress(ValueError):  # a child that was killed may leave half a line
                    self._note_file(*json.loads(line))
            self._from_children.truncate(0)

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            if flags & os.O_RDWR and not flags & _WRITES:
                self.named.add(os.fsdecode(path))
            else:
                self._note_file("written" if flags & _WRITES else "read", os.fsdecode(path))
        elif event == "os.rename":
            self._note_file("written", os.fsdecode(arguments[1]))
        elif event in ("os.listdir", "os.scandir"):
            self.listed.add(_absolute_text(os.fsdecode(arguments[0])))
        elif event == "subprocess.Popen":
            _, words, folder, _ = arguments
            self._note_command([words] if isinstance(words, str | bytes) else words, folder)
        else:
            self._note_command(arguments[:1], None)

    def add_notes_of_program(self, file: Path) -> None:
        """Take in what another program has touched, if it has left a file of entries such as ``read /data/x\\0``."""
        with suppress(FileNotFoundError):
            for entry in file.read_bytes().split(b"\0")[:-1]:
                use, _, path = os.fsdecode(entry).partition(" ")
                if use in self.files:
                    self._note_file(use, path)
                else:
                    (self.listed if use == "listed" else self.named).add(path)

    def _note_file(self, use: str, path: str) -> None:
        path = _absolute_text(path)
        folder, _, name = path.rpartition("/")
        suffix = name[name.rfind(".") :] if "." in name[1:] else ""
        names = self.files[use][folder, suffix]
        if len(names) <= MOST_FILES and name not in names:
            names.add(name)
            if os.getpid() != self._process:
                self._from_children.write(json.dumps([use, path]).encode() + b"\n")

    def _note_command(self, words: Any, folder: Any) -> None:
        for word in map(os.fsdecode, words):
            self.named.update(str(Path(os.fsdecode(folder or ""), part)) for part in parts_of_command(word))


def _absolute_text(path: str) -> str:
    """Return a path made absolute at once, since a trial may change its working folder.

    Paths stay texts, since a ``Path`` for each opened file costs too much.
    """
    return path if path.startswith("/") else f"{Path.cwd()}/{path}"


def parts_of_command(text: str) -> set[str]:
    """Return whatever may be a path in one word of a command, or in a line for a shell."""
    parts = {text, *text.split()}
    with suppress(ValueError):
        parts.update(shlex.split(text))
    parts |= {part.partition("=")[2] for part in parts}
    modules = {part.replace(".", "/") + ending for part in parts for ending in (".py", "/__main__.py")}  # python -m
    return (parts | modules) - {""}


@cache
def _install_hook() -> None:
    """Install the audit hook, once. Python cannot take one out again, so between trials it returns at once."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and Trace.active is not None:
            with suppress(TypeError, ValueError, OSError):  # such as a descriptor in place of a path
                Trace.active.note(event, arguments)

    sys.addaudithook(hook)


class _WatchedEnvironment(os._Environ):
    def __getitem__(self, name: str) -> str:
        caller = _caller()
        trace = Trace.active
        is_asked_for = trace and trace.whole_environment != (caller.f_code, caller.f_lasti)
        if trace and is_asked_for and is_own_module(caller.f_globals.get("__name__"), trace.modules):
            trace.variables.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        if Trace.active:
            caller = _caller()
            Trace.active.whole_environment = caller.f_code, caller.f_lasti
        return super().__iter__()


def _caller() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in _FORWARDING_MODULES:
        frame = frame.f_back
    return frame
