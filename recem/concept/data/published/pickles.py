"""Reading a pickle of plain data without running anything that it names."""

import pickle
import re
from typing import Any, BinaryIO

import numpy as np

_NUMERIC_CODE = re.compile(r"[biuf]\d+")


class _NumberType:
    """A stand-in for ``numpy.dtype``, which would also describe objects, and trust the state that it is given."""

    def __init__(self, code: object, *flags: object) -> None:
        if not (isinstance(code, str) and _NUMERIC_CODE.fullmatch(code)):
            raise pickle.UnpicklingError(f"it holds a NumPy value of type {code!r}, and only numeric types are read")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


def _scalar(kind: object, content: bytes) -> bool | int | float:
    if not isinstance(kind, _NumberType):
        raise pickle.UnpicklingError("it holds a NumPy scalar without a type")
    return np.frombuffer(content, kind.dtype).item()


def _bytes(text: str, encoding: str) -> bytes:
    """Return the bytes that protocols 0 to 2, which have no type for them, store as Latin-1 text."""
    return text.encode("latin-1")


_STAND_INS = {
    ("numpy", "dtype"): _NumberType,
    ("numpy.core.multiarray", "scalar"): _scalar,  # NumPy 1
    ("numpy._core.multiarray", "scalar"): _scalar,  # NumPy 2
    ("_codecs", "encode"): _bytes,
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _STAND_INS:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}, and only plain containers and NumPy's numeric scalars are read"
            )
        return _STAND_INS[module, name]


def load_plain(stream: BinaryIO) -> Any:
    """Unpickle lists, dicts, text and numbers. NumPy's scalars become Python's."""
    return _PlainUnpickler(stream).load()
