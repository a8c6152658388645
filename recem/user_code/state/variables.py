"""Finds every variable that a training function can reach through the user's own code."""

import importlib
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from recem.user_code.bytecode import names_in, nested_instructions, strings_in
from recem.user_code.objects import is_own
from recem.user_code.state import scopes
from recem.user_code.state.arrays import mapped_file
from recem.user_code.state.scopes import CONTAINERS, Scope, Values
from recem.user_code.state.snapshots import Dump, is_cached_function, is_definition, is_global
from recem.user_code.state.usage import Usage

ATOMS = (type(None), bool, int, float, complex, str, bytes, range, object)
_MOST_ENTRIES = 200
"""The size of the largest container whose entries are followed one by one. A larger one is a single value."""
_MOST_SCOPES = 2000
_GLOBAL_OPCODES = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL")


class Variables:
    """The scopes that can be reached from some ``roots``.

    Small containers and the user's plain objects are scopes, whose entries are followed. All else is a value. Of the
    ``others``, only the functions and classes are followed. ``modules`` has the label of each of the user's modules.
    """

    def __init__(self, roots: Values, others: list[Any], modules: Mapping[str, str]) -> None:
        self._modules = modules
        self._referred: dict[int, list[Any]] = {}
        self._logs: set[str] = set()
        self._find(roots, others)
        self.usage = Usage(self._codes)
        self._logs = self.usage.logs
        self._find(roots, others)

    def read(self, scope: Scope) -> Values:
        """Return a scope's values without the logs, which are left as they are."""
        values = scope.read()
        if scope.name is None and not isinstance(scope, scopes.Fields):
            for name in self._logs.intersection(values):
                if type(values[name]) in (*ATOMS, *CONTAINERS):
                    del values[name]
        return values

    def is_value(self, value: object) -> bool:
        """Return whether an object can change, and has no scope of its own to show that."""
        return not (type(value) in ATOMS or id(value) in self.owners or is_definition(value) or is_global(value))

    def texts(self) -> Iterator[tuple[str, str]]:
        """Yield every text, path and mapped file in a variable, with the variable's name."""
        for scope in self.scopes:
            for key, value in self.read(scope).items():
                items = value if type(value) is tuple and len(value) <= _MOST_ENTRIES else [value]
                for item in items:
                    if isinstance(item, str | PurePath):
                        yield scope.name_of(key), str(item)
        for referred in self._referred.values():
            yield from (("", file) for file in map(mapped_file, referred) if file)

    def literals(self) -> Iterator[str]:
        """Yield the string literals in the code."""
        return strings_in(tuple(self._codes))

    def _find(self, roots: Values, others: list[Any]) -> None:
        self.scopes: list[Scope] = [Scope(roots)]
        self.owners: set[int] = set()
        """The ids of the objects that have scopes."""
        self._codes: list[CodeType] = []
        self._names: set[str] = set()
        self._globals: dict[int, scopes.Globals] = {}
        self._seen: dict[int, object] = {}
        self._follow_definitions_in(others)
        seen_before = None
        while seen_before != len(self._seen):  # a function that is found late may name more of a module's variables
            seen_before = len(self._seen)
            for scope in self.scopes:
                for key, value in self.read(scope).items():
                    self._follow(value, scope.label_of(key), scope.name_of(key))

    def _follow(self, value: Any, label: str, name: str) -> None:
        if type(value) in ATOMS or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        has_room = len(self.scopes) < _MOST_SCOPES
        if is_definition(value):
            self._follow_definition(value)
        elif isinstance(value, staticmethod | classmethod | property):
            self.owners.add(id(value))
            self._follow_definitions_in([getattr(value, part, None) for part in ("__func__", "fget", "fset")])
        elif type(value) is partial:
            self._add(value, scopes.Arguments(value), Scope(value.keywords))
            self._follow(value.func, label, name)
        elif isinstance(value, MethodType) and self._is_plain(value.__self__):
            self._add(value)
            self._follow(value.__func__, label, name)
            self._follow(value.__self__, type(value.__self__).__name__, name)
        elif has_room and type(value) in CONTAINERS and len(value) <= _MOST_ENTRIES:
            self._add(value, (Scope if isinstance(value, dict) else scopes.Items)(value, label, name))
        elif has_room and self._is_plain(value):
            is_record = type(value) in (SimpleNamespace, Namespace) or is_dataclass(value)
            self._add(value, (scopes.Fields if is_record else Scope)(vars(value), f"{label}.{{}}"))
            self._follow(type(value), label, name)
        else:
            self._follow_definitions_in(value)

    def _follow_definitions_in(self, value: object) -> None:
        if id(value) not in self._referred:
            self._referred[id(value)] = [value, *Dump(value).references]
        for definition in filter(is_definition, self._referred[id(value)]):
            self._follow(definition, "", "")

    def _follow_definition(self, definition: Any) -> None:
        if isinstance(definition, ModuleType):
            if definition.__name__ in self._modules:
                self._globals_of(vars(definition)).named.append(self._names)
        elif isinstance(definition, type):
            if is_own(definition, self._modules):
                self._add(definition, scopes.ClassAttributes(definition, f"{definition.__name__}.{{}}"))
                self._follow_definitions_in(definition.__bases__)
        elif is_own(definition, self._modules):
            self._follow_function(definition)
        elif hasattr(definition, "__wrapped__"):  # under a library's decorator
            self._follow(definition.__wrapped__, "", "")
            if is_cached_function(definition) and is_own(inspect.unwrap(definition), self._modules):
                self._add(definition, scopes.CachedCalls(definition, f"the cache of {definition.__name__}", "cache"))

    def _follow_function(self, function: FunctionType) -> None:
        code = function.__code__
        steps = nested_instructions(code)
        self._codes.append(code)
        self._names |= names_in(code)
        global_names = [step.argval for step in steps if step.opname in _GLOBAL_OPCODES]
        self._globals_of(function.__globals__).named.append(global_names)
        self._add(function, Scope(vars(function), f"{function.__name__}.{{}}"))
        if function.__closure__:
            self._add(function, scopes.Closure(dict(zip(code.co_freevars, function.__closure__, strict=True))))
        if function.__defaults__:
            self._add(function, scopes.Defaults(function))
        if function.__kwdefaults__:
            self._add(function, Scope(function.__kwdefaults__))
        for imported in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            self._import(imported, function)

    def _import(self, name: str, function: FunctionType) -> None:
        """Import and follow a user's module that the first trial would import, so that its first state is known."""
        prefixes = [name, f"{function.__globals__.get('__package__')}.{name}".rstrip(".")]
        candidates = [*prefixes, *(f"{prefix}.{inner}" for prefix in prefixes for inner in self._names)]
        for module in (module for module in candidates if module in self._modules and module != "__main__"):
            with suppress(Exception):  # the trial then meets the same error
                self._follow(sys.modules.get(module) or importlib.import_module(module), "", "")

    def _globals_of(self, namespace: Values) -> scopes.Globals:
        if id(namespace) not in self._globals:
            file = self._modules.get(namespace.get("__name__", ""))
            self._globals[id(namespace)] = scopes.Globals(namespace, f"{{}} in {file}" if file else "{}")
            self._add(namespace, self._globals[id(namespace)])
        return self._globals[id(namespace)]

    def _add(self, owner: object, *new_scopes: Scope) -> None:
        self.owners.add(id(owner))
        self.scopes += new_scopes

    def _is_plain(self, value: object) -> bool:
        """Return whether all of an object's state is in its attributes, and its own code alone changes them."""
        kind = type(value)
        if kind in (SimpleNamespace, Namespace):
            return True
        bases = [base for base in kind.__mro__ if base.__module__ not in ("abc", "typing", "torch.utils.data.dataset")]
        is_own_throughout = all(is_own(base, self._modules) and "__slots__" not in vars(base) for base in bases[:-1])
        return is_own(kind, self._modules) and is_own_throughout
