"""Reads compiled code, since a function from a notebook or on a worker has no source to read."""

import dis
import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

_FILLERS = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")
_ON_A_LOCAL = re.compile(r"(?:LOAD|STORE)_FAST")
_ALWAYS_JUMP = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_NEVER_GO_ON = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_BRANCH = re.compile(r"POP_JUMP(?:_FORWARD|_BACKWARD)?_IF_(\w+)")
_OPPOSITES = {"FALSE": "TRUE", "NOT_NONE": "NONE"}


class Operation(NamedTuple):
    name: str
    argument: object
    successors: tuple[int, ...]
    """The places of the operations that may follow. That of its exception handler, if it has one, is last."""
    handling: tuple[int, bool] | None
    """How the stack is prepared for that handler."""


def instructions(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions without those that only mark a line, and with each fused pair as two."""
    return [part for step in dis.get_instructions(code) if step.opname not in _FILLERS for part in _unfused(step)]


def _unfused(step: Any) -> list[dis.Instruction]:
    """Take apart what Python 3.13 and later make of two loads or stores of local variables on one line."""
    names = _ON_A_LOCAL.findall(step.opname)
    if len(names) == 2:
        first, second = (
            step._replace(opname=name, opcode=dis.opmap[name], argval=variable)
            for name, variable in zip(names, step.argval, strict=True)
        )
        return [first, second._replace(label=None)]
    return [step._replace(opname="LOAD_FAST")] if step.opname == "LOAD_FAST_BORROW" else [step]


def as_compiled(code: CodeType) -> list[tuple[str, object]]:
    """Return each instruction's name and argument. Jumps and fused pairs show where the lines break."""
    steps = dis.get_instructions(code)
    return [(step.opname, argument(step, code)) for step in steps if step.opname not in ("NOP", "EXTENDED_ARG")]


def control_flow(code: CodeType) -> list[Operation]:
    """Return what some code does, in a form that does not depend on its layout.

    By where the lines break, the compiler shortens jumps, inverts branches and copies a function's end. So jumps are
    followed here, and copies are merged. Rarely a line break still counts, as in ``(a or b) and c`` on Python 3.11.
    """
    operations, entry = _operations(code)
    group_of = _groups(operations)
    place_of = {group_of[entry]: 0}
    ordered = [operations[entry]]
    for operation in ordered:  # it grows as further operations are reached
        for successor in operation.successors:
            if group_of[successor] not in place_of:
                place_of[group_of[successor]] = len(ordered)
                ordered.append(operations[successor])
    return [
        operation._replace(successors=tuple(place_of[group_of[successor]] for successor in operation.successors))
        for operation in ordered
    ]


def _operations(code: CodeType) -> tuple[list[Operation], int]:
    """Return an operation for each instruction, none of which leads to a plain jump, and the place of the first."""
    steps = [part for step in dis.get_instructions(code) for part in _unfused(step)]
    place_at = {step.offset: place for place, step in reversed(list(enumerate(steps)))}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    # A class's body stores the number of its first line.
    line_numbers = {step.offset for step, after in pairwise(steps) if after.argval == "__firstlineno__"}

    def landing(place: int) -> int:
        passed = set()  # an empty endless loop has nowhere to land
        while steps[place].opname in _FILLERS + _ALWAYS_JUMP and place not in passed:
            passed.add(place)
            place = place_at[steps[place].argval] if steps[place].opname in _ALWAYS_JUMP else place + 1
        return place

    operations = []
    for place, step in enumerate(steps):
        name, value = step.opname, argument(step, code)
        successors = [] if name in _NEVER_GO_ON + _ALWAYS_JUMP or place + 1 == len(steps) else [place + 1]
        if step.opcode in dis.hasjrel:
            value = None
            successors.append(place_at[step.argval])
        if branch := _BRANCH.fullmatch(name):
            name = f"IF_{_OPPOSITES.get(branch[1], branch[1])}"
            if branch[1] in _OPPOSITES:
                successors.reverse()
        if step.offset in line_numbers:
            name, value = "LINE_NUMBER", None
        handler = next((entry for entry in handlers if entry.start <= step.offset < entry.end), None)
        if handler:
            successors.append(place_at[handler.target])
        handling = (handler.depth, handler.lasti) if handler else None
        operations.append(Operation(name, value, tuple(map(landing, successors)), handling))
    return operations, landing(0)


def _groups(operations: list[Operation]) -> list[int]:
    """Return a number for each operation, which it shares with those that do the same from there on."""
    groups = _numbered((step.name, repr(step.argument), step.handling) for step in operations)  # 1 == 1.0 == True
    while True:
        finer = _numbered(
            (group, *(groups[successor] for successor in operation.successors))
            for group, operation in zip(groups, operations, strict=True)
        )
        if finer == groups:
            return groups
        groups = finer


def _numbered(keys: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def argument(step: dis.Instruction, code: CodeType) -> object:
    """Return an instruction's argument. Python 3.11's ``argval`` leaves out some constants, such as keywords' names."""
    return code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval


def nested_instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for inner in nested_code(code) for step in instructions(inner)]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield the code itself, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def names_in(code: CodeType) -> set[str]:
    """Return the globals, attributes and modules that some code names."""
    return {step.argval for step in nested_instructions(code) if step.opcode in dis.hasname}


def strings_in(constant: object) -> Iterator[str]:
    """Yield the string literals in some code."""
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType):
        yield from strings_in(constant.co_consts)
    elif isinstance(constant, tuple | frozenset):
        for inner in constant:
            yield from strings_in(inner)
