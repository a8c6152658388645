"""Content hashes, which key caches and name configurations."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np


def digest(*parts: object) -> str:
    """A hash of bytes, arrays and JSON values that is the same on every machine."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).data)
        elif isinstance(part, bytes):
            state.update(part)
        else:
            state.update(json.dumps(part, sort_keys=True).encode())
        state.update(b"\0")
    return state.hexdigest()[:32]


@cache
def code_digest(*names: str) -> str:
    """A hash of the source of some of recem's packages or modules, so that no cache outlives its code."""
    root = Path(__file__).parent
    files = [file for name in names for file in sorted(root.glob(f"{name}/*.py")) or [root / f"{name}.py"]]
    return digest(*(file.read_text(encoding="utf-8") for file in files))
