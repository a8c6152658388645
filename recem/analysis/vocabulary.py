"""The words in which a report speaks of one kind of workload."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from recem.config.metrics import Metric


@dataclass(frozen=True)
class Vocabulary:
    setting: Callable[[str], str] = lambda name: ""
    """Gives a setting's label. A setting without one is called by the words of its name."""
    metric: Callable[[Metric], str] = lambda metric: ""
    """Gives the label of a metric that the kind defines. The metric's own label then serves as its definition."""
    stages: Mapping[str, str] = field(default_factory=dict)
    """The title of each stage of the learning curves."""
    terms: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The glossary's entries: by term, a pattern that finds it, and its explanation."""
    kept_epoch: str = "best epoch"
    curves_source: str = ""
    """A sentence that opens the caption of the learning curves."""
    to_train: str = "To train it"
    """The words before the command that trains the recommended configuration."""
