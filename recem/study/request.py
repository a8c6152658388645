"""What the command line adds to a study's declaration."""

from dataclasses import dataclass, field

from recem.errors import InputError
from recem.space import Range

MOST_TRIALS = 200_000
_MOST = {"explore": MOST_TRIALS, "optimize": MOST_TRIALS, "confirm": 1000, "seeds": 1000, "confirm_seeds": 1000}


def check_counts(counts: dict[str, int]) -> None:
    for name, count in counts.items():
        if not (least := int("seeds" in name)) <= count <= _MOST[name]:
            raise InputError(f"--{name.replace('_', '-')} takes {least} to {_MOST[name]:,}; got {count}.")


@dataclass(frozen=True)
class Request:
    """A field that is None leaves the choice to the stored study, or to the declaration."""

    command: list[str]
    """How the study was started, without flags."""
    imports: list[str] = field(default_factory=list)
    address: str | None = None
    dashboard_host: str = "127.0.0.1"
    dataset: str | None = None
    data: str | None = None
    out: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    fixed: dict[str, str] = field(default_factory=dict)
    vary: dict[str, Range] = field(default_factory=dict)
    preset: str | None = None
    objectives: list[str] = field(default_factory=list)
    margin: float | None = None
    prune: bool | None = None
    workers: int = 1
    cpus: int | None = None
    gpus: float | None = None
    retry_failed: bool = False

    @property
    def in_process(self) -> bool:
        return self.address == "none"

    def __post_init__(self) -> None:
        check_counts(self.counts)
        if both := self.fixed.keys() & self.vary.keys():
            raise InputError(f"{both.pop()} is given to both --set and --vary.")
