"""What has changed in how recem trains, so that a stored study can go on as it began.

A study records its edition. To add a setting, change a default or search more in a shipped study, add a ``Change``.
A new ``data.*`` setting needs none, if its default reads the data as before.
"""

from dataclasses import dataclass, field

from recem.concept.metrics.declarations import CLASS_METRICS
from recem.config.space import Value


@dataclass(frozen=True)
class Change:
    edition: int
    """The first edition that has it."""
    new_settings: dict[str, Value] = field(default_factory=dict)
    """Each at the value that trains as earlier editions did."""
    new_defaults: tuple[str, ...] = ()
    """The settings whose default has changed, for any data set or model."""
    newly_searched: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The settings added to the space of each shipped study."""
    newly_fixed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The settings that each shipped study has come to fix."""
    new_metrics: tuple[str, ...] = ()
    """An earlier study's trials table stays without them."""
    redeclared: tuple[str, ...] = ()
    """The shipped studies whose counts, margin or pruning have changed. That is then not taken for a user's edit."""


GRIDS_IN_TURNS = 5
"""The first edition whose design tries every cell of a small grid before it repeats one."""
CHANGES = [
    Change(
        edition=2,
        new_settings={"model.adversary_loss": "reversed", "train.keep": "after_warmup"},
        new_defaults=("realigner.lr", "realigner.epochs", "realigner.patience", "realigner.dropout"),
        newly_searched={"sensitivity": ("model.randint",)},
    ),
    Change(
        edition=3,
        new_settings={
            "realigner.steps": 0,
            "realigner.window": 0,
            "backbone.blocks": 0,
            "backbone.lr": 0.0,
            "backbone.augment_from": "files",
        },
    ),
    Change(
        edition=4,
        new_settings={"model.class_weights": "none"},
        newly_fixed={"background_shift": ("data.shifted",)},
        new_metrics=CLASS_METRICS,
    ),
    Change(edition=GRIDS_IN_TURNS),
]
EDITION = CHANGES[-1].edition
NEWLY_REQUIRED = {"sensitivity": ["val.task_accuracy >= defaults - 0.01", "val.concept_accuracy >= defaults - 0.01"]}
"""What a shipped study is held to, if it was stored before studies had requirements."""


def changes_since(edition: int) -> list[Change]:
    return [change for change in CHANGES if change.edition > edition]


def old_behaviour(edition: int) -> dict[str, Value]:
    """The settings that an edition lacks, at the values that train as it did."""
    return {name: value for change in changes_since(edition) for name, value in change.new_settings.items()}


def lacking_metrics(edition: int) -> set[str]:
    return {name for change in changes_since(edition) for name in change.new_metrics}
