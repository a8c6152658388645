"""The seams of a study: what its trials train, where they run, and who is told of its progress."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from recem.cache.disk import Cache
from recem.config.options import RunOptions
from recem.config.space import Point
from recem.config.study import StudySpec
from recem.errors import Notify
from recem.records import Outcome, Progress, Report
from recem.search.trials import Configuration, Curve, Stretch, TrialSpec
from recem.store.declaration import Declaration
from recem.store.manifest import Manifest
from recem.store.scratch import TrialScratch
from recem.user_code.fingerprint import UserCode

if TYPE_CHECKING:
    from recem.search.coordinator import Coordinator


D = TypeVar("D", bound=Declaration)


class Watcher(Protocol):
    def notify(self, text: str) -> None: ...

    def progress(self, summary: Progress) -> None: ...


@dataclass(frozen=True)
class Needs:
    """What a study's trials ask of the machines that run them."""

    whole_gpu: bool
    """Whether a trial should have a GPU to itself, where there are GPUs."""
    uses_torch: bool = False
    """Whether the trials compute with torch, so that a GPU must be one that torch can use."""
    files: Sequence[Path] = ()
    """What every node must have at the same path."""


class Pool(Protocol):
    """Several nodes, for work that all of a study's trials share."""

    def slots(self, on_gpu: bool) -> int:
        """Return how many calls run at once."""

    def map(self, function: Callable[[Any, Any], Any], shared: Any, parts: Iterable, on_gpu: bool) -> Iterator:
        """Yield ``function(shared, part)`` for each part, in order."""


@dataclass(frozen=True)
class Machines:
    """What an executor has found out about its machines, and can do on them."""

    fast_precision: str
    on_gpu: bool
    pool: Pool | None = None


@dataclass(frozen=True)
class Slot:
    """What one of a trial's workers computes on."""

    device: str = "cpu"
    threads: int = 1
    rank: int = 0
    size: int = 1
    """The number of the trial's workers."""


@dataclass(frozen=True)
class TrialContext:
    """What an executor gives a running trial."""

    slot: Slot
    cache: Cache
    on_report: Callable[[Report], None]
    on_step: Callable[[], None] = lambda: None
    """The call that gives a sign of progress within an epoch. It must cost next to nothing."""
    copy_images: Callable[[str], Iterable[bytes]] = lambda key: ()
    """The call that gives the chunks of a file in the driver's image cache, or none."""
    scratch: TrialScratch = field(default_factory=TrialScratch.temporary)
    """Where the trial may keep files on this node."""


class TrialRunner(Protocol):
    """The part of a workload that travels to the workers."""

    def run(self, spec: TrialSpec, inputs: Any, context: TrialContext) -> Outcome:
        """Run a trial. Errors and divergence end up in the outcome; they are not raised."""


class Request(NamedTuple, Generic[D]):
    """What a workload is made from."""

    study: StudySpec
    options: RunOptions
    stored: D | None
    """The study that is stored in its folder, if that is of the same kind."""
    out: Path | None
    """The study's folder, if that is local."""
    notify: Notify


class Workload(ABC, Generic[D]):
    """What a study trains. ``known`` are the defaults, and every configuration that no search result decides."""

    asked: D
    """The study as it is declared now."""
    code: UserCode
    subjects: Mapping[str, np.ndarray] = {}
    """For each held-out split, a number for each sample's subject. Empty if the data names none."""
    declares_metrics = False
    """Whether its metrics are known before a trial has run."""

    @abstractmethod
    def runner(self, manifest: Manifest) -> TrialRunner: ...

    def configure(self, study: D, point: Point) -> Configuration:
        return Configuration(study.values(point), study.values(point))

    def as_given(self, point: Point) -> dict[str, Any]:
        """Return stored settings under the user's own names, and as the user's own objects."""
        return self.asked.as_given(point)

    def check(self, known: Sequence[Configuration]) -> Needs:
        """Refuse what would fail only once training is under way."""
        return Needs(whole_gpu=True)

    def settle(self, study: D, known: Sequence[Configuration], machines: Machines) -> D:
        """Do the work that all trials share. Return the study with what only the machines could tell."""
        return study

    def inputs_key(self, spec: TrialSpec) -> str:
        """Return a key that trials with the same inputs share."""
        return "none"

    def inputs(self, spec: TrialSpec) -> Any:
        """Return what the trial trains on. Only a final trial gets test data."""
        return None

    def stretch(self, study: D, active: Mapping[str, Any]) -> Stretch:
        """Return where a trial with these settings may be stopped."""
        return Stretch()

    def curve(self, study: D, active: Mapping[str, Any], epochs: pd.DataFrame) -> Curve | None:
        """Return how a trial did there, from its rows of the epochs table. Without curves, no trial is stopped."""
        return None

    def notes_on_resuming(self, study: D) -> list[str]:
        return []

    def final_cost(self, study: D) -> float:
        """Return about what a confirm trial costs, in search trials, until one has been timed."""
        return 1.0

    def estimate(self, manifest: Manifest, known: Sequence[Configuration], slot: Slot, trials: int) -> dict[str, Any]:
        """Return, for a dry run, the ``seconds`` that so many trials take one after another, or None for them."""
        return {"seconds": None}


class Executor(Protocol):
    """Runs a study's trials somewhere."""

    def prepare(self, needs: Needs) -> Machines:
        """Check the machines, and refuse what cannot run on them."""

    def run(self, coordinator: "Coordinator", workload: Workload) -> None:
        """Ask for trials and tell their results, until the coordinator is exhausted."""
