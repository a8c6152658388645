"""The seams of a study: what its trials train, where they run, and who is told of its progress."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from recem.config.space import Point
from recem.records import Outcome, Report
from recem.search.trials import Configuration, TrialSpec
from recem.store.manifest import StudyManifest
from recem.user_code.fingerprint import UserCode

if TYPE_CHECKING:
    from recem.cache.disk import Cache
    from recem.concept.data.images.features import Extractor
    from recem.concept.training.distributed import DistContext
    from recem.execution.placement import Placement
    from recem.search.coordinator import Coordinator


class Watcher(Protocol):
    def notify(self, text: str) -> None: ...

    def progress(self, summary: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class Needs:
    """What a study's trials ask of the machines that run them."""

    whole_gpu: bool
    """Whether a trial should have a GPU to itself, where there are GPUs."""
    files: Sequence[Path] = ()
    """What every node must have at the same path."""


@dataclass(frozen=True)
class Machines:
    """What an executor has found out about its machines, and can do on them."""

    fast_precision: str
    extractor: "Extractor"


@dataclass(frozen=True)
class TrialContext:
    """What an executor gives a running trial."""

    dist: "DistContext"
    cache: "Cache"
    on_report: Callable[[Report], None]
    on_step: Callable[[], None] = lambda: None
    """A sign of progress within an epoch. It must cost next to nothing."""
    copy_images: Callable[[str], Iterable[bytes]] = lambda key: ()
    """The chunks of a file in the driver's image cache, or none."""


class TrialRunner(Protocol):
    """The part of a workload that travels to the workers."""

    def run(self, spec: TrialSpec, inputs: Any, context: TrialContext) -> Outcome:
        """Errors and divergence end up in the outcome; they are not raised."""


class Workload(Protocol):
    """What a study trains. ``known`` are the defaults, and every configuration that no search result decides."""

    asked: StudyManifest
    """The study as it is declared now, with its metrics."""
    code: UserCode
    subjects: dict[str, np.ndarray]
    """For each held-out split, a number for each sample's subject. Empty if the data names none."""

    def configure(self, study: StudyManifest, point: Point) -> Configuration: ...

    def as_given(self, point: Point) -> dict[str, Any]:
        """Stored settings under the user's own names and values."""

    def check(self, known: Sequence[Configuration]) -> Needs:
        """Refuse what would fail only once training is under way."""

    def settle(self, study: StudyManifest, known: Sequence[Configuration], machines: Machines) -> None:
        """Write into the study what only the machines can tell, and do the work that all trials share."""

    def inputs_key(self, spec: TrialSpec) -> str:
        """Trials with the same key have the same inputs."""

    def inputs(self, spec: TrialSpec) -> Any:
        """Only a final trial's hold test data."""

    def runner(self, study: StudyManifest) -> TrialRunner: ...

    def notes_on_resuming(self, study: StudyManifest) -> list[str]: ...

    def final_cost(self, study: StudyManifest) -> float:
        """About what a confirm trial costs, in search trials, until one has been timed."""

    def idle_settings(self) -> tuple[str, ...]:
        """How the names begin of the settings that cannot change a trial's score."""

    def estimate(
        self, study: StudyManifest, known: Sequence[Configuration], placement: "Placement", trials: int
    ) -> dict[str, Any]:
        """For a dry run: the ``seconds`` that so many trials take one after another, if they can be told."""


class Executor(Protocol):
    """Runs a study's trials somewhere."""

    def prepare(self, needs: Needs) -> Machines:
        """Check the machines, and refuse what cannot run on them."""

    def run(self, coordinator: "Coordinator", workload: Workload) -> None:
        """Ask for trials and tell their results, until the coordinator is exhausted."""
