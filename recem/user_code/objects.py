"""Hashes of the user's functions and classes as they are loaded, and of the values that they read.

Files alone would not do: a notebook has none, and a module's file may have changed since it was imported.
"""

import dis
import inspect
import sys
from collections import defaultdict, deque
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from recem.cache.hashing import digest
from recem.config.study import StudySpec
from recem.user_code.bytecode import as_compiled, control_flow, nested_instructions
from recem.user_code.files import SourceFile

_PLAIN = (type(None), bool, int, float, complex, str)
_MOST_DEPTH = 60
_BOOKKEEPING = ("_abc_impl", "__dict__", "__weakref__", "__module__", "__doc__", "__firstlineno__", "__slotnames__")


class ObjectHashes:
    """Follows what some objects refer to, as far as the user's own code reaches.

    With ``with_layout``, code is hashed as it was compiled, so that a line break may count.
    """

    def __init__(self, roots: Mapping[str, object], files: Mapping[str, SourceFile], with_layout: bool = False) -> None:
        self.files = files
        self._with_layout = with_layout
        self.code: dict[str, list[str]] = defaultdict(list)
        """The hashes of the functions and classes, by label. Several may share a label."""
        self.values: dict[str, list[str]] = defaultdict(list)
        """The hashes of the variables, by label. Several may share a label."""
        self.imports: set[str] = set()
        """The modules that the code uses, or imports when it runs."""
        self.definitions: list[Any] = []
        """The user's functions and classes."""
        self._seen: dict[object, object] = {}
        self._hashed: dict[int, tuple[object, str]] = {}
        self._depth = 0
        self._waiting: deque[Any] = deque()
        for label, root in roots.items():
            self.code[label].append(self._hash(root))
        while self._waiting:
            definition = self._waiting.popleft()
            self.definitions.append(definition)
            parts = self._class(definition) if isinstance(definition, type) else self._function(definition)
            self.code[self._label(definition)].append(digest(parts))

    def _hash(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return digest(repr(value))
        if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
            return digest(self._reference(value))
        if id(value) in self._hashed:
            return self._hashed[id(value)][1]
        if self._depth > _MOST_DEPTH:
            return "too deep"
        self._hashed[id(value)] = value, "a cycle"  # holding the value keeps its id from being used again
        self._depth += 1
        kind = self._hash(type(value)) if self._is_own(type(value)) else type(value).__name__
        try:
            value_hash = digest(kind, *self._contents(value))
        except Exception:  # a lock, a connection or the like, which has no value to compare
            value_hash = digest(kind)
        self._depth -= 1
        self._hashed[id(value)] = value, value_hash
        if not self._depth:
            self._hashed.clear()
        return value_hash

    def _contents(self, value: Any) -> list[Any]:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            raw = value.detach().cpu().contiguous().flatten().view(torch.uint8)
            return [str(value.dtype), list(value.shape), raw.numpy()]
        if isinstance(value, pd.DataFrame):  # by column, since pandas regroups them in memory as it likes
            return [self._hash(value.index), *(self._hash(column) for column in value.items())]
        if isinstance(value, pd.Series | pd.Index):
            return [self._hash(value.to_numpy())]
        if isinstance(value, np.memmap):  # a file, which may be far larger than the memory
            return [str(value.dtype), value.shape]
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return [self._hash(value.tolist())]
            return [str(value.dtype), value.shape, np.ascontiguousarray(value).reshape(-1).view(np.uint8)]
        if isinstance(value, bytes | bytearray):
            return [bytes(value)]
        if isinstance(value, list | tuple | deque):
            return [repr(item) if type(item) in _PLAIN else self._hash(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(self._hash, value))
        if isinstance(value, dict):
            return [self._hash(list(value)), self._hash(list(value.values()))]
        if isinstance(value, CodeType) and self._with_layout:
            steps = [(name, self._hash(argument)) for name, argument in as_compiled(value)]
            return [steps, inspect.getargs(value), value.co_argcount, value.co_exceptiontable]
        if isinstance(value, CodeType):
            operations = [step._replace(argument=self._hash(step.argument)) for step in control_flow(value)]
            return [operations, inspect.getargs(value), value.co_argcount]
        if isinstance(value, property):
            return [self._hash([value.fget, value.fset])]
        if isinstance(value, Mapping) and type(value).__module__ == "os":  # the environment differs in every shell
            return []
        if is_dataclass(value) and type(value).__module__.startswith("recem."):
            return [self._hash(_chosen_fields(value))]
        if self._is_own(type(value)) and hasattr(value, "__dict__"):
            parts = []
            for name, attribute in list(vars(value).items()):
                parts += self._variable(self._label(type(value), f".{name}"), attribute, id(value))
            return parts
        if (wrapped := getattr(value, "__wrapped__", None)) is not None:  # a cached function, or a static method
            return [self._hash(wrapped)]
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return [reduced]
        return [self._hash(list(part) if isinstance(part, Iterator) else part) for part in reduced]

    def _reference(self, definition: Any) -> object:
        """Return the name that stands for a definition. The user's own are queued to be hashed under that name."""
        if isinstance(definition, ModuleType):
            self.imports.add(definition.__name__)
            return definition.__name__
        if self._is_own(definition):
            if id(definition) not in self._seen:
                self._seen[id(definition)] = definition
                self._waiting.append(definition)
            return self._label(definition)
        module = getattr(definition, "__module__", None) or ""
        self.imports.add(module)
        if isinstance(definition, FunctionType) and hasattr(definition, "__wrapped__"):  # under a library's decorator
            return self._hash(definition.__wrapped__)
        package = module.partition(".")[0]  # an upgrade may move it within
        return [package, definition.__qualname__]

    def _function(self, function: FunctionType) -> list[str]:
        steps = nested_instructions(function.__code__)
        self.imports |= {step.argval for step in steps if step.opname == "IMPORT_NAME"}
        names = list(dict.fromkeys(step.argval for step in steps if step.opcode in dis.hasname))
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        read -= {step.argval for step in steps if step.opname == "STORE_GLOBAL"}  # such as data loaded on first use
        if read & {"globals", "eval"}:  # it may look up any definition by its name
            defined = [name for name, value in function.__globals__.items() if self._is_own(value)]
            names += defined
            read.update(defined)
        place = self._place(function.__globals__.get("__name__"))
        variables = {f"{name}{place}": function.__globals__.get(name) for name in names if name in read}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                variables[f"{name}{place}"] = cell.cell_contents
        parts = [self._hash(function.__code__), self._hash([function.__defaults__, function.__kwdefaults__])]
        for label, value in variables.items():
            if not label.startswith(("__file__", "__name__")):
                parts += self._variable(label, value, id(value))
                parts += self._attributes(value, names, set())
        return parts

    def _attributes(self, module: object, names: list[str], visited: set[str]) -> list[str]:
        """Hash what a function may read from one of the user's modules, as ``module.name``."""
        if not isinstance(module, ModuleType) or module.__name__ in visited or module.__name__ not in self.files:
            return []
        visited.add(module.__name__)
        parts = []
        for name in names:
            if name in vars(module) and not name.startswith("__"):
                value = vars(module)[name]
                if not isinstance(value, ModuleType):  # a submodule is there only once something has imported it
                    parts += self._variable(f"{name}{self._place(module.__name__)}", value, id(value))
                parts += self._attributes(value, names, visited)
        return parts

    def _class(self, definition: type) -> list[str]:
        parts = [self._hash(definition.__bases__)]
        for name, member in sorted(vars(definition).items()):
            if isinstance(member, FunctionType | staticmethod | classmethod | property):
                parts += [name, self._hash(member)]
            elif name not in _BOOKKEEPING and not name.startswith("__"):
                parts += [name, *self._variable(self._label(definition, f".{name}"), member, id(definition))]
        return parts

    def _variable(self, label: str, value: Any, owner: int) -> list[str]:
        """Return what a variable adds to the hash of the code that refers to it.

        A definition adds its name. Any other value adds nothing, and is hashed under its own label.
        """
        if isinstance(value, type | FunctionType | ModuleType):
            return [self._hash(value)]
        if (label, owner) not in self._seen:
            self._seen[label, owner] = value
            self.values[label].append(self._hash(value))
        return []

    def _is_own(self, definition: Any) -> bool:
        return is_own(definition, self.files)

    def _label(self, definition: Any, suffix: str = "") -> str:
        if isinstance(definition, FunctionType):
            return f"{definition.__code__.co_qualname}{suffix}{self._place(definition.__globals__.get('__name__'))}"
        return f"{definition.__qualname__}{suffix}{self._place(definition.__module__)}"

    def _place(self, module: str | None) -> str:
        return f" in {self.files[module].label}" if module and module in self.files else ""


def is_own(definition: Any, modules: Container[str]) -> bool:
    """Return whether something is a function or class of the user's, whose ``modules`` are those with a file."""
    if isinstance(definition, FunctionType):
        return is_own_module(definition.__globals__.get("__name__"), modules) and not _is_generated(definition)
    return isinstance(definition, type) and is_own_module(definition.__module__, modules)


def is_own_module(name: Any, modules: Container[str]) -> bool:
    """Return whether a module is the user's. A notebook's is ``__main__``, or one that cannot be imported."""
    return name in modules or name == "__main__" or name not in sys.modules


def _chosen_fields(value: Any) -> dict[str, Any]:
    """Return the fields of one of recem's own dataclasses that are not at their defaults.

    A field that an upgrade adds is at its default, and so is left out.
    """
    if isinstance(value, StudySpec):  # its counts and claims may be edited, and the rest is compared on resuming
        return {}
    return {
        field.name: getattr(value, field.name)
        for field in fields(value)
        if getattr(value, field.name) is not field.default
    }


def _is_generated(function: FunctionType) -> bool:
    """Return whether a library wrote this method for a class, as for a named tuple."""
    return function.__globals__.get("__name__", "").startswith("namedtuple")
