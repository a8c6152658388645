"""Hyperparameter studies for concept models, and for any training function or script.

The names in ``__all__`` are the public interface; every submodule is private. Each name is imported
on first use, so that ``import recem`` loads neither torch nor Ray.
"""

from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any

from recem.runtime.isolation import process_preserved
from recem.version import __version__ as __version__

if TYPE_CHECKING:  # for editors and type checkers
    from recem.api.results import Results
    from recem.api.studies import open_study
    from recem.api.study import Study
    from recem.api.tables import analyze
    from recem.cli.run import run
    from recem.concept.api import TrainResult, train
    from recem.concept.data.concepts import Concepts
    from recem.concept.data.dataset import Dataset, Split
    from recem.concept.data.registry import register_dataset
    from recem.concept.evaluation.outputs import Evaluation
    from recem.concept.evaluation.registry import register_metric
    from recem.concept.inference.predictor import load
    from recem.concept.interventions.policies import PolicyState, register_policy
    from recem.concept.interventions.realigners import Realigner, register_realigner
    from recem.concept.models.base import ConceptModel, Encoding
    from recem.concept.models.cem import CEM
    from recem.concept.models.registry import register_model
    from recem.config.command import Command
    from recem.config.metrics import Metric
    from recem.config.space import Choice, Log, Uniform
    from recem.config.study import Claim
    from recem.errors import InputError, StudyFailed, TrainingFailed
    from recem.function.trial import Trial

__all__ = [
    "CEM",
    "Choice",
    "Claim",
    "Command",
    "ConceptModel",
    "Concepts",
    "Dataset",
    "Encoding",
    "Evaluation",
    "InputError",
    "Log",
    "Metric",
    "PolicyState",
    "Realigner",
    "Results",
    "Split",
    "Study",
    "StudyFailed",
    "TrainResult",
    "TrainingFailed",
    "Trial",
    "Uniform",
    "analyze",
    "load",
    "open_study",
    "register_dataset",
    "register_metric",
    "register_model",
    "register_policy",
    "register_realigner",
    "run",
    "train",
]

_NAMES_BY_MODULE = {
    "api.results": ["Results"],
    "api.studies": ["open_study"],
    "api.study": ["Study"],
    "api.tables": ["analyze"],
    "concept.api": ["TrainResult", "train"],
    "cli.run": ["run"],
    "concept.data.concepts": ["Concepts"],
    "config.command": ["Command"],
    "config.metrics": ["Metric"],
    "config.space": ["Choice", "Log", "Uniform"],
    "config.study": ["Claim"],
    "concept.data.dataset": ["Dataset", "Split"],
    "concept.data.registry": ["register_dataset"],
    "errors": ["InputError", "StudyFailed", "TrainingFailed"],
    "concept.evaluation.outputs": ["Evaluation"],
    "concept.evaluation.registry": ["register_metric"],
    "concept.inference.predictor": ["load"],
    "concept.interventions.policies": ["PolicyState", "register_policy"],
    "concept.interventions.realigners": ["Realigner", "register_realigner"],
    "concept.models.base": ["ConceptModel", "Encoding"],
    "concept.models.cem": ["CEM"],
    "concept.models.registry": ["register_model"],
    "function.trial": ["Trial"],
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                # Some of the libraries behind the functions set environment variables as they load.
                with process_preserved() if "api" in module.split(".") else nullcontext():
                    return getattr(import_module(f"recem.{module}"), name)
        raise AttributeError(f"module 'recem' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
