"""Models by ``model.kind``."""

import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from recem.errors import InputError, unknown
from recem.models.base import ConceptModel
from recem.models.cbm import BoolCBM, FuzzyCBM, IndependentCBM, SequentialCBM
from recem.models.cem import CEM
from recem.models.coop import CoopCBM
from recem.models.intcem import IntCEM
from recem.models.probcbm import ProbCBM
from recem.models.recem import RECEM

BUILT_IN: dict[str, type[ConceptModel]] = {
    "recem": RECEM,
    "cem": CEM,
    "intcem": IntCEM,
    "cbm_fuzzy": FuzzyCBM,
    "cbm_bool": BoolCBM,
    "cbm_sequential": SequentialCBM,
    "cbm_independent": IndependentCBM,
    "probcbm": ProbCBM,
    "coop_cbm": CoopCBM,
}
OWN: dict[str, type[ConceptModel]] = {}
SOURCES: dict[str, str] = {}
"""The text of the file that defines each of the user's models. It keys their cached stages."""

Model = TypeVar("Model", bound=type[ConceptModel])


def register_model(kind: str) -> Callable[[Model], Model]:
    """Make ``model.kind=kind`` build the decorated class."""
    if kind in BUILT_IN:
        raise InputError(f"The model kind {kind!r} is taken.")

    def register(model: Model) -> Model:
        OWN[kind], SOURCES[kind] = model, _source(model)
        return model

    return register


def _source(model: type) -> str:
    own = [base for base in model.__mro__ if base.__module__.partition(".")[0] not in ("recem", "torch")]
    files = [getattr(sys.modules.get(base.__module__), "__file__", None) for base in own]
    if not files[0]:  # typed at a prompt: with nothing to key it by, its stages are not shared between runs
        return uuid.uuid4().hex
    return "".join(Path(file).read_text(encoding="utf-8") for file in files if file and file.endswith(".py"))


def model_class(kind: str) -> type[ConceptModel]:
    models = BUILT_IN | OWN
    if kind not in models:
        raise InputError(f"{unknown('model.kind', kind, models)} Import a model of your own first (--import FILE).")
    return models[kind]
