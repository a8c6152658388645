"""Content hashes, which key caches and name configurations."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np


def digest(*parts: object) -> str:
    """Return a hash of bytes, arrays and JSON values that is the same on every machine."""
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
def code_digest(*paths: str) -> str:
    """Hash some of recem's own files and folders, subfolders included, so that no cache outlives its code."""
    files = []
    for path in paths:
        place = Path(__file__).parents[1] / path
        files += sorted(place.rglob("*.py")) if place.is_dir() else [place]
    return digest(*(file.read_text(encoding="utf-8") for file in files))


def trial_code_digest() -> str:
    """Return a hash of all of recem that a trial runs."""
    general = (
        "cache", "config", "execution", "files", "runtime", "search", "store", "user_code", "workloads",
        "errors.py", "records.py", "function",
    )  # fmt: skip
    concept = (
        "data", "models", "interventions", "metrics", "training", "evaluation", "workload",
        "declaration.py", "optimizers.py", "presets.py", "registry.py", "settings.py",
    )  # fmt: skip
    return code_digest(*general, *(f"concept/{path}" for path in concept))
