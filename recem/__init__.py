"""Hyperparameter studies for concept models.

The names in ``__all__`` are the public interface; every submodule is private. Each name is imported
on first use, so that ``import recem`` loads neither torch nor Ray.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Study": "definition",
    "Claim": "definition",
    "Log": "space",
    "Uniform": "space",
    "Choice": "space",
    "InputError": "errors",
    "run": "cli.run",
    "load": "inference.predictor",
    "Concepts": "concepts",
    "Dataset": "data.dataset",
    "Split": "data.dataset",
    "register_dataset": "data.registry",
    "CEM": "models.cem",
    "ConceptModel": "models.base",
    "Encoding": "models.base",
    "register_model": "models.registry",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'recem' has no attribute {name!r}")
    return getattr(import_module(f"recem.{_HOMES[name]}"), name)
