"""How the user's code uses each name: whether it only logs to it, and whether it fills it as a cache.

Names are not told apart by their scope, and an unknown pattern counts as a read. Both err on the safe side.
"""

import dis
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import accumulate, chain, pairwise
from types import CodeType

from recem.user_code.bytecode import instructions, nested_code, strings_in

Statement = list[dis.Instruction]

_ENDS = ("STORE_", "POP_", "RETURN_", "RAISE_", "DELETE_", "JUMP_", "FOR_ITER", "RESUME", "YIELD_")
_LOCALS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE")
_LOADS = (*_LOCALS, "LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_LOCAL_STORES = ("STORE_FAST", "STORE_DEREF")
_IN_PLACE = re.compile(r"shuffle|sort|reverse|fill|pop|remove|insert|clear|copyto|(add|sub|mul|div|clamp|clip|.*fill)_")
_INDEXERS = {"loc", "iloc", "at", "iat", "data"}
_IN_PLACE_KEYWORDS = {"inplace", "out", "copy"}
_ADDERS = {"append", "appendleft", "extend", "add", "update"}
_LOOKUPS_BY_NAME = {"globals", "vars", "eval", "__dict__"}
_SELVES = {"self", "cls"}


class Usage:
    def __init__(self, codes: Iterable[CodeType]) -> None:
        self._read: set[str] = set()
        self._written: Counter[tuple[str, tuple]] = Counter()
        """How many statements write each name, under each key."""
        self._dependent: set[str] = set()
        self._computed: set[str] = set()
        self._read_whole: set[str] = set()
        self.edits_in_place = False
        """Whether the code may change data that it has been handed, so that a cache may not hold what was loaded."""
        for code in chain.from_iterable(map(nested_code, codes)):
            inputs = {*code.co_varnames[: _parameters(code)], *code.co_freevars} - _SELVES
            if not inputs:
                self._computed.add(code.co_name)  # as a cached property fills the attribute of its name
            statements = list(_statements(code))
            for statement in statements:
                self._add(statement, takes_inputs=bool(inputs))
            self.edits_in_place |= _edits_in_place(statements) or not _IN_PLACE_KEYWORDS.isdisjoint(strings_in(code))
        # A cache is filled in one place. It may well be filled under several fixed keys, but not also edited.
        self._dependent.update(name for (name, _), count in self._written.items() if count > 1)
        self._dependent.update(name for name, key in self._written if key and (name, ()) in self._written)

    @property
    def logs(self) -> set[str]:
        """The names that are only added to, counted up or printed, and so cannot reach a result."""
        return set() if self._read & _LOOKUPS_BY_NAME else {name for name, _ in self._written} - self._read

    def is_independent(self, name: str) -> bool:
        """Return whether a name is filled from its own key at most, and so from none of a trial's settings."""
        return name in self._computed and name not in self._dependent

    def is_read_whole(self, name: str) -> bool:
        """Return whether the code counts a variable, goes through it or hands it on. A cache is only looked up."""
        return name in self._read_whole

    def _add(self, statement: Statement, takes_inputs: bool) -> None:
        write = _write_in(statement)
        loads = [index for index, step in enumerate(statement) if step.opname.startswith(_LOADS)]
        is_printed = bool(loads) and statement[loads[0]].argval == "print" and statement[-1].opname == "POP_TOP"
        for index in [] if is_printed else loads:
            if write is None or index != write[1]:
                self._read.update(_names(statement[index]))
                if not _is_looked_up(statement, index):
                    self._read_whole.update(_names(statement[index]))
        if any(step.argval == "getattr" for step in statement):
            self._read.update(step.argval for step in statement if isinstance(step.argval, str))
        if write is None:
            return
        name, _, key = write
        self._written[name, tuple(step.argval for step in key)] += 1
        is_one_of_several = any(step.is_jump_target for step in statement[1:])  # as in x = a if condition else b
        if takes_inputs and (is_one_of_several or not _inputs(statement) <= _inputs(key) | {name}):
            self._dependent.add(name)
        if not takes_inputs or _calls_for_its_value(statement):
            self._computed.add(name)


def _parameters(code: CodeType) -> int:
    return code.co_argcount + code.co_kwonlyargcount + (code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)).bit_count()


def _statements(code: CodeType) -> Iterator[Statement]:
    """Yield runs of instructions that end where a value is stored, dropped, returned or tested."""
    statement: Statement = []
    for step in instructions(code):
        statement.append(step)
        if step.opname.startswith(_ENDS):
            yield statement
            statement = []


def _names(step: dis.Instruction) -> tuple[str, ...]:
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _write_in(statement: Statement) -> tuple[str, int | None, Statement] | None:
    """Return the name that a statement writes, the index of the load that only serves that, and the key under it."""
    last = statement[-1]
    is_update = _is_update(statement)
    loads = [index for index, step in enumerate(statement) if step.opname.startswith(_LOADS)]
    if last.opname in _STORES:  # x = ..., or x += ...
        own_loads = [index for index in loads if statement[index].argval == last.argval]
        return last.argval, own_loads[0] if own_loads and is_update else None, []
    if last.opname == "STORE_SUBSCR":  # x[key] = ..., or x[key] += ...
        copies = [index for index, step in enumerate(statement) if step.opname == "COPY"]
        end = copies[0] if copies and is_update else -1
        return _subscripted(statement[:end])
    for index in loads:  # x.append(...), or x[key].append(...)
        if statement[index].argval in _ADDERS and index - 1 in loads:
            return statement[index - 1].argval, index - 1, []
        if statement[index].argval in _ADDERS and statement[index - 1].opname == "BINARY_SUBSCR":
            return _subscripted(statement[: index - 1])
    return None


def _edits_in_place(statements: list[Statement]) -> bool:
    """Return whether a function may change data in place that is not its own.

    A local variable that starts as a number or an empty container is the function's own.
    """
    own_locals = {
        last.argval
        for *steps, last in statements
        if last.opname in _LOCAL_STORES and steps and steps[-1].opname.startswith(("LOAD_CONST", "BUILD_"))
    }
    return any(_is_edit(statement, own_locals) for statement in statements)


def _is_edit(statement: Statement, own_locals: set[str]) -> bool:
    last = statement[-1]
    attributes = {step.argval for step in statement if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    if any(map(_IN_PLACE.fullmatch, attributes)):
        return True
    if last.opname in _LOCAL_STORES and _is_update(statement):
        return last.argval not in own_locals
    name, index, _ = _write_in(statement) or ("", None, [])
    if index is None:
        return last.opname in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR")
    if statement[index].opname.startswith("LOAD_FAST"):
        return name not in own_locals
    return name in _INDEXERS and name in attributes


def _is_update(statement: Statement) -> bool:
    return any(step.opname == "BINARY_OP" and step.argrepr.endswith("=") for step in statement[-4:])


def _subscripted(steps: Statement) -> tuple[str, int, Statement] | None:
    """Return the name, index and key of the container, for steps that end with it and a key on the stack."""
    for index in reversed(range(len(steps) - 1)):
        depths = list(accumulate(dis.stack_effect(step.opcode, step.arg, jump=False) for step in steps[index + 1 :]))
        if depths[-1] == 1 and min(depths) >= 1:
            return (steps[index].argval, index, steps[index + 1 :]) if steps[index].opname.startswith(_LOADS) else None
    return None


def _is_looked_up(statement: Statement, index: int) -> bool:
    """Return whether a loaded value is only looked up, as in ``key in x``, ``x[key]``, ``x.get(key)`` and ``if x``."""
    after = statement[index + 1 :]
    if not after or after[0].argval in ("get", "setdefault") or after[0].opname.startswith(("CONTAINS", "POP_JUMP")):
        return True
    depths = accumulate(dis.stack_effect(step.opcode, step.arg, jump=False) for step in after)
    return next((step.opname for step, depth in zip(after, depths, strict=True) if depth < 1), "") == "BINARY_SUBSCR"


def _inputs(steps: Statement) -> set[object]:
    """Return the local variables that some steps read. ``config["size"]`` is another one than ``config["rate"]``."""
    inputs: set[object] = set()
    for step, after in pairwise([*steps, None]):
        if step is not None and step.opname.startswith(_LOCALS):
            inputs.update(set(_names(step)) - _SELVES)
            if after is not None and after.opname == "LOAD_CONST" and isinstance(after.argval, str):
                inputs.add((step.argval, after.argval))
    return inputs


def _calls_for_its_value(statement: Statement) -> bool:
    """Return whether a statement makes a call beyond that to ``append`` or its like, if there is one."""
    calls = sum(step.opname.startswith("CALL") for step in statement)
    return calls > (0 if statement[-1].opname.startswith("STORE_") else 1)
