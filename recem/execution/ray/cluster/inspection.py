"""What a node says of itself before its first trial. It loads no torch, which would keep the study waiting."""

from pathlib import Path
from typing import NamedTuple

from recem.cache.hashing import trial_code_digest
from recem.runtime import machine
from recem.version import __version__


class NodeFacts(NamedTuple):
    version: str
    missing: list[str]
    cpu_precision: str


def size_of(file: Path) -> int | None:
    try:
        return file.stat().st_size
    except OSError:
        return None


def inspect(sizes: dict[str, int | None]) -> NodeFacts:
    """Return this node's facts. ``sizes`` has the size of each file that the node must have."""
    return NodeFacts(
        version=f"{__version__} (code {trial_code_digest()[:8]})",
        missing=[file for file, size in sizes.items() if size_of(Path(file)) != size],
        cpu_precision=machine.cpu_precision(),
    )
