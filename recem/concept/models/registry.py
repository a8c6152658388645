"""Models by ``model.kind``."""

from collections.abc import Callable
from typing import TypeVar

from recem.concept.models.base import ConceptModel
from recem.concept.models.cbm import BoolCBM, FuzzyCBM, IndependentCBM, SequentialCBM
from recem.concept.models.cem import CEM
from recem.concept.models.coop import CoopCBM
from recem.concept.models.intcem import IntCEM
from recem.concept.models.probcbm import ProbCBM
from recem.concept.models.recem import RECEM
from recem.concept.registry import Registry
from recem.errors import InputError

Model = TypeVar("Model", bound=type[ConceptModel])

MODELS: Registry[type[ConceptModel]] = Registry("model.kind")
MODELS.built_in = {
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


def has_fixed_step(model: ConceptModel) -> bool:
    """Tell whether every training step of a model is known to launch the same kernels, as a CUDA graph needs.

    IntCEM draws its rollout's length on the host. A user's model may do the like, which a graph would silently freeze.
    """
    return type(model) in MODELS.built_in.values() and type(model) is not IntCEM


def register_model(kind: str) -> Callable[[Model], Model]:
    """Make ``model.kind=kind`` build the decorated ``ConceptModel`` subclass.

    Args:
        kind: Its name in settings.

    Example:
        >>> @register_model("small_cem")
        ... class SmallCEM(CEM):
        ...     defaults = {"model.embedding": 4}
    """
    MODELS.check_name(kind)

    def register(model: Model) -> Model:
        if not (isinstance(model, type) and issubclass(model, ConceptModel)):
            raise InputError(f"The model {kind!r} must be a subclass of recem.ConceptModel.")
        MODELS.add(kind, model)
        return model

    return register
