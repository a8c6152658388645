"""Reads compiled code, since a function from a notebook or on a worker has no source to read."""

import dis
from collections.abc import Iterator
from types import CodeType


def instructions(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions without what line numbers, comments and docstrings add, which changes nothing."""
    return [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]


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
