"""A first look at every image file: its hash, whether it opens, and the extent of its values."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from recem.cache.disk import OptionalCache, cache_root
from recem.cache.hashing import code_digest, digest
from recem.concept.data.images.intensity import Levels, levels_of, merged, open_upright
from recem.concept.data.images.pixels import map_ahead
from recem.concept.data.images.preprocessing import UNREADABLE
from recem.errors import InputError, some
from recem.files import checksums

_CODE = ("concept/data/images/intensity.py", "concept/data/images/survey.py")
_AHEAD = 256


def survey(files: Sequence[Path], places: Sequence[str], if_missing: str = "") -> tuple[list[str], list[Levels]]:
    """Return a hash of each file, and the levels of those that have more than 8 bits.

    All that are missing or broken are listed in one error, by their ``places``.
    """
    if not files:
        return [], []
    hashes = [_hash_file(file) for file in files]
    cache = OptionalCache(cache_root() / "checked")
    key = digest(code_digest(*_CODE), sorted(hashes))
    if stored := checksums.unwrap(cache.get(key)):  # these very images have been opened before
        return hashes, [Levels(*levels) for levels in json.loads(stored)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = list(map_ahead(pool, _inspect, files, _AHEAD))
    problems = [f"{place}: {found}" for place, found in zip(places, findings, strict=True) if isinstance(found, str)]
    if problems:
        advice = f"\n{if_missing}" if if_missing and "" in hashes else ""
        raise InputError(f"{len(problems)} of the images cannot be used:\n  " + some(problems, 50, "\n  ") + advice)
    levels = merged(found for found in findings if isinstance(found, Levels))
    cache.put(key, checksums.wrap(json.dumps(levels).encode()))
    return hashes, levels


def _hash_file(file: Path) -> str:
    try:
        return digest(file.read_bytes()) if file.is_file() else ""
    except (OSError, ValueError):
        return ""


def _inspect(file: Path) -> str | Levels | None:
    """Return what is wrong with the file, or else its levels if it has more than 8 bits."""
    try:
        if not file.is_file():
            return "missing"
        _, values = open_upright(file)
        return None if values is None else levels_of(values)
    except UNREADABLE as error:
        return f"broken ({type(error).__name__})"
