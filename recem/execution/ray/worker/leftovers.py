"""Brings what trials leave on a node to the driver, where the two share no disk."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import ray

from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.services import ServiceClient
from recem.execution.ray.driver.cache_actor import CHUNK_BYTES
from recem.records import Outcome
from recem.search.trials import TrialSpec
from recem.store.scratch import ScratchPlaces, files_in

_CLEARING_SECONDS = 60


def send_to_driver(
    actor: ServiceClient, places: ScratchPlaces, spec: TrialSpec, outcome: Outcome, on_step: Callable[[], None]
) -> None:
    """Copy an ended attempt's output to the driver, and its folder if the study keeps that.

    The files stay here only after a fault of the machine, for the next attempt to go on from.
    """
    here = places.of_trial(spec.attempts_key)
    there = places.of_trial(spec.attempts_key, on_driver=True)
    files = [here.output] if here.output.exists() else []
    if spec.keeps_folder(outcome) and here.has_files:
        actor.call("remove", there.folder)  # an attempt on another node may have left other files
        files += files_in(here.folder)
    for file in files:
        _send(actor, file, there.path / file.relative_to(here.path), on_step)
    if not outcome.fault:
        here.remove()


def _send(actor: ServiceClient, file: Path, target: Path, on_step: Callable[[], None]) -> None:
    with file.open("rb") as stream:
        for offset in range(0, max(file.stat().st_size, 1), CHUNK_BYTES):
            actor.call("receive", target, offset, [ray.put(stream.read(CHUNK_BYTES))])
            on_step()


def clear_nodes(node_ids: Collection[str], places: ScratchPlaces) -> dict[str, bytes]:
    """Remove what lost attempts have left on some nodes, and return their output by trial."""
    task = ray.remote(num_cpus=0, max_retries=0)(_clear_node)
    answers = [nodes.on(node, task).remote(places) for node in node_ids]
    answered, _ = ray.wait(answers, num_returns=len(answers), timeout=_CLEARING_SECONDS) if answers else ([], [])
    outputs: dict[str, bytes] = {}
    for answer in answered:
        with suppress(ray.exceptions.RayError):  # a node that is lost now takes its files with it
            outputs |= ray.get(answer)
    return outputs


def _clear_node(places: ScratchPlaces) -> dict[str, bytes]:
    return places.clear_node()
