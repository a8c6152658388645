"""How unequal a data set's classes are, and what that means for accuracy."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from recem.errors import counted

_LARGE_SHARE = 0.7
_LARGE_RATIO = 10
_FEW_SAMPLES = 10
_ADVICE = (
    "Judge by balanced_accuracy, macro_f1 or task_auc, and train with model.class_weights=balanced. For a study, "
    "give --objective val.intervention_balanced_accuracy."
)


class ClassBalance(BaseModel):
    """The largest and the rarest class of the training split, and their shares of it."""

    majority: str
    majority_share: float
    rarest: str
    rarest_share: float
    rarest_in_validation: int
    """The number of validation samples in the rarest class."""
    effective_samples: dict[str, float]
    """The number of samples in equal classes that would give as steady a balanced accuracy, by split."""

    @staticmethod
    def of(classes: Sequence[str], labels: Mapping[str, np.ndarray]) -> "ClassBalance":
        """Measure the balance from each split's labels."""
        present, counts = np.unique(labels["train"], return_counts=True)
        sizes = {split: np.unique(values, return_counts=True)[1] for split, values in labels.items() if len(values)}
        return ClassBalance(
            majority=str(classes[present[counts.argmax()]]),
            majority_share=counts.max() / counts.sum(),
            rarest=str(classes[present[counts.argmin()]]),
            rarest_share=counts.min() / counts.sum(),
            rarest_in_validation=(labels["val"] == present[counts.argmin()]).sum().item(),
            effective_samples={split: len(by_class) ** 2 / (1 / by_class).sum() for split, by_class in sizes.items()},
        )

    @property
    def is_unequal(self) -> bool:
        return self.majority_share >= _LARGE_SHARE or self.majority_share >= _LARGE_RATIO * self.rarest_share

    def __str__(self) -> str:
        return f"{self.majority!r}, with {self.majority_share:.1%} of the training samples"

    @property
    def inequality(self) -> str:
        return (
            f"The classes are unequal: {self.majority!r} has {self.majority_share:.1%} of the training samples, and "
            f"{self.rarest!r} has {self.rarest_share:.1%}."
        )

    @property
    def warning(self) -> str:
        return (
            f"{self.inequality} Accuracy is the wrong objective here, since a model can score well on it and never "
            f"find a rare class. {_ADVICE}"
        )

    @property
    def scarcity(self) -> list[str]:
        """A warning if the scores by class rest on very few samples."""
        if not self.is_unequal or self.rarest_in_validation >= _FEW_SAMPLES:
            return []
        effect = "are noisy" if self.rarest_in_validation else "leave that class out"
        return [
            f"The validation split has {counted(self.rarest_in_validation, 'sample')} of {self.rarest!r}, so balanced "
            f"accuracy, macro-F1 and the task AUC {effect} there. A larger validation split would help."
        ]
