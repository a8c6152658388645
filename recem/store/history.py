"""What has happened to a study: its counts, its confirmation rounds, and what its trials ran on."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from recem.config.space import Point, spell
from recem.errors import some
from recem.records import Reading
from recem.store.declaration import Frozen

FinalistOrigin = Literal["optimum", "smallest change", "cheaper", "safer", "tried"]


class Counts(Frozen):
    explore: int
    optimize: int
    confirm: int
    seeds: int
    confirm_seeds: int


class Expectation(Frozen):
    """Why a finalist was chosen, and what the search expected it to gain over the defaults."""

    origin: FinalistOrigin
    gain: float | None = None
    deviation: float | None = None
    serves: dict[str, list[str]] = Field(default_factory=dict)
    """For each requirement, the changed settings without which the search expected it to be missed."""


class Origin(Frozen):
    """The study that ``--from`` named."""

    location: str
    complete: bool = False
    kept: list[str] = Field(default_factory=list)
    """The ids that its trials have here."""
    extra: dict[str, int] = Field(default_factory=dict)
    """By phase, how many kept trials stand in for none of this study's own."""
    left: dict[str, int] = Field(default_factory=dict)
    """How many trials were not kept, by the reason."""
    assumed: Point = Field(default_factory=dict)
    """The settings that it did not have, at the values that its trials are taken to have had."""

    def sentence(self) -> str:
        total = len(self.kept) + sum(self.left.values())
        text = f"Kept {len(self.kept)} of the {total} trials in {self.location}."
        if self.left:
            reasons = [f"{count} {reason}" for reason, count in self.left.items()]
            text += f" Of the rest, {some(reasons, separator='; ')}."
        if self.assumed:
            values = some([f"{name}={spell(value)}" for name, value in self.assumed.items()])
            text += f" The kept trials were not given some of today's settings, and count as having had {values}."
        return text


class Round(Frozen):
    """One confirmation. It is closed by a search that grows beyond ``after``."""

    number: int
    after: list[int]
    configurations: dict[str, Point]
    seeds: int
    closed_with: int | None = None
    """The trials it had when it was closed. What it still lacked then is not run."""
    expected: dict[str, Expectation] = Field(default_factory=dict)
    require: list[str] | None = None
    """What its finalists were chosen to keep. Another requirement closes the round too."""
    basis: str | None = None
    """A hash of the search trials that its finalists were chosen from. If those change, they are chosen again."""

    @property
    def trials(self) -> int:
        return len(self.configurations) * self.seeds if self.closed_with is None else self.closed_with


class Suggestion(Frozen):
    point: Point
    seed: int


class History(Frozen):
    """The part of a study that changes as it runs. Only ``Manifest.record`` changes it."""

    counts: Counts
    pinned: Sequence[str] = ("confirm_seeds",)
    """The counts that flags gave. The study never changes those by itself."""
    looked_at: int = 0
    """The explored configurations at the latest look for a settled verdict."""
    settled: bool = False
    seedless: bool = False
    """Whether the search has run a configuration again on another seed, and got the very same scores."""
    origin: Origin | None = None
    added_columns: Mapping[str, Sequence[str]] = Field(default_factory=dict)
    """By table, the metrics and logged values whose names only a trial could tell."""
    samples: Mapping[str, int] = Field(default_factory=dict)
    """For each metric that trials return sample by sample, how many scores the first returned."""
    resumed_with: Sequence[str] = ()
    """The package versions that have added trials, where the trials table has no column for them."""
    code: Mapping[str, str] | None = None
    """Hashes of the user's code; see ``user_code``."""
    code_id: str = ""
    """What new rows record as their ``code``. It changes only with an edit, and not with what else is loaded."""
    reads: Mapping[str, Reading] = Field(default_factory=dict)
    """By label, the files and environment variables that trials have read."""
    working_folder: str = ""
    """The folder that the paths in ``reads`` start from."""
    rounds: Sequence[Round] = ()
    suggested: Mapping[str, Suggestion] = Field(default_factory=dict)
    """Optimize trials under way, kept so that a resumed one finds its checkpoint."""

    @property
    def carried(self) -> set[str]:
        """The ids of the trials that were taken from another study."""
        return set(self.origin.kept if self.origin else ())
