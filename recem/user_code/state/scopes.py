"""The places in which a program keeps values between calls, behind one interface."""

import gc
import inspect
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from types import FunctionType
from typing import Any

CONTAINERS = (dict, OrderedDict, defaultdict, Counter, list, deque, set)
MISSING: Any = object()

Values = dict[Any, Any]


class Scope:
    """Some variables by name, or the entries of one variable.

    ``label`` describes one of them in messages, with ``{}`` for its key. Entries go by the ``name`` of their variable.
    """

    def __init__(self, owner: Any, label: str = "{}", name: str | None = None) -> None:
        self.owner = owner
        self._label = label
        self.name = name

    def label_of(self, key: object) -> str:
        return self._label.replace("{}", str(key))

    def name_of(self, key: object) -> str:
        """Return the name by which the code refers to the value under a key."""
        return self.name or str(key)

    def read(self) -> Values:
        return dict(self.owner)

    def write(self, changes: Values) -> None:
        """Set the values under these keys. A value that is ``MISSING`` is deleted."""
        for key, value in changes.items():
            if value is MISSING:
                del self.owner[key]
            else:
                self.owner[key] = value


class Fields(Scope):
    """The fields of a dataclass or a namespace. None is a log, since a library that is given the whole may read any."""


class Globals(Scope):
    """The globals of a module that a trial's code names."""

    def __init__(self, owner: Values, label: str) -> None:
        super().__init__(owner, label)
        self.named: list[Collection[str]] = []

    def read(self) -> Values:
        names = [name for name in chain.from_iterable(self.named) if name == "__file__" or not name.startswith("__")]
        return {name: self.owner[name] for name in names if name in self.owner}


class ClassAttributes(Scope):
    def read(self) -> Values:
        return {
            name: member
            for name, member in vars(self.owner).items()
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }

    def write(self, changes: Values) -> None:
        for name, value in changes.items():
            if value is MISSING:
                delattr(self.owner, name)
            else:
                setattr(self.owner, name, value)


class Closure(Scope):
    """The variables that a function closes over. The owner has its cells by name."""

    def read(self) -> Values:
        values = {}
        for name, cell in self.owner.items():
            with suppress(ValueError):  # not yet assigned
                values[name] = cell.cell_contents
        return values

    def write(self, changes: Values) -> None:
        for name, value in changes.items():
            if value is MISSING:
                del self.owner[name].cell_contents
            else:
                self.owner[name].cell_contents = value


class Defaults(Scope):
    """The defaults of a function's positional parameters."""

    def read(self) -> Values:
        code, defaults = self.owner.__code__, self.owner.__defaults__
        return dict(zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False))

    def write(self, changes: Values) -> None:
        self.owner.__defaults__ = tuple((self.read() | changes).values())


class Arguments(Scope):
    """The positional arguments that a ``partial`` holds."""

    def __init__(self, owner: partial) -> None:
        super().__init__(owner)
        names: list[str] = []
        with suppress(TypeError, ValueError):  # a compiled function has no signature
            names = list(inspect.signature(owner.func).parameters)
        self._names = [*names, *(f"argument {index + 1}" for index in range(len(names), len(owner.args)))]

    def read(self) -> Values:
        return dict(zip(self._names, self.owner.args, strict=False))

    def write(self, changes: Values) -> None:
        function = self.owner
        function.__setstate__(
            (function.func, tuple((self.read() | changes).values()), function.keywords, vars(function))
        )


class Items(Scope):
    """The items of a list, a deque or a set."""

    def read(self) -> Values:
        return dict(enumerate(self.owner))

    def write(self, changes: Values) -> None:
        items = [item for _, item in sorted((self.read() | changes).items()) if item is not MISSING]
        self.owner.clear()
        (self.owner.update if isinstance(self.owner, set) else self.owner.extend)(items)


class CachedCalls(Scope):
    """The results that ``functools.cache`` holds, by their arguments. They can only be dropped, all at once."""

    def read(self) -> Values:
        # Only the garbage collector is told what the results are.
        function = self.owner
        held = [value for value in gc.get_referents(function) if value is not vars(function)]
        tables = [value for value in held if type(value) is dict]
        if function.cache_info().maxsize is None:
            return dict(tables[0])
        # Each result follows its key, and a table beside them has the keys and the links between them.
        table = next(table for table in tables if _is_table_of_links(table, function.cache_info().currsize))
        keys = {id(key) for key in table}
        results: Values = {}
        for key, result in pairwise(held):
            if id(key) in keys and type(result).__name__ != "type":
                results.setdefault(key, result)
        return results

    def write(self, changes: Values) -> None:
        self.owner.cache_clear()


def _is_table_of_links(table: Values, size: int) -> bool:
    return len(table) == size and all(type(link).__name__ == "_lru_list_elem" for link in table.values())
