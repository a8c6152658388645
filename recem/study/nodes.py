"""The cluster's nodes: their resources, the checks before the first trial, and shared feature extraction."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import recem
from recem.data.backbones import Backbone
from recem.data.features import Pictures, extract
from recem.errors import InputError
from recem.hashing import code_digest
from recem.study.placement import Placement, Resources
from recem.training.hardware import fast_precision

_SPREAD_FROM = 2000
_CHUNK = 128
_MOST_NODES = 1000
START_SECONDS = 90


def resources() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def why_idle() -> str:
    """For a study that nothing has started for. Ray itself would wait without a word."""
    free = ray.available_resources()
    return (
        f"No trial has started in {START_SECONDS} s. The cluster has {free.get('CPU', 0):g} CPUs and "
        f"{free.get('GPU', 0):g} GPUs free. If no other job holds the rest, Ray's workers may be failing to start: "
        "see raylet.err under Logs in the dashboard. Still waiting."
    )


def potential() -> list[Resources]:
    """The nodes there would be if the autoscaler added all it may; the present ones if there is none."""
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else []
    grown = [
        dict(g.resources)
        for g in groups
        for _ in range(min(g.max_count, _MOST_NODES) if g.max_count >= 0 else _MOST_NODES)
    ]
    return grown if len(grown) > len(resources()) else resources()


def survey(placement: Placement, files: Sequence[Path]) -> str:
    """Check that every node that can take a worker has this recem and these files. Returns their fast precision."""
    here = ray.get_runtime_context().get_node_id()
    own = _inspect([], bool(placement.gpus))
    others = [n for n in ray.nodes() if n["Alive"] and n["NodeID"] != here and placement.workers_on(n["Resources"])]
    takes_part = any(n["NodeID"] == here and placement.workers_on(n["Resources"]) for n in ray.nodes())
    precisions = {own["precision"]} if takes_part or not others else set()
    # A sliver of a GPU, or Ray would hide it from the task.
    task, listed = ray.remote(num_gpus=min(placement.gpus, 0.01))(_inspect), ray.put([str(file) for file in files])
    asked = [
        task.options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            listed, bool(placement.gpus)
        )
        for node in others
    ]
    for node, answer in zip(others, asked, strict=True):
        name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        try:
            found = ray.get(answer)
        except ray.exceptions.RayError as error:
            raise InputError(f"Node {name} cannot run recem: {str(error).strip().splitlines()[-1]}") from None
        if found["version"] != own["version"]:
            raise InputError(f"Node {name} has recem {found['version']}, and this machine has {own['version']}.")
        if found["missing"]:
            raise InputError(
                f"Fine-tuning needs the images at the same path on every node. Node {name} lacks "
                f"{len(found['missing'])}, such as {found['missing'][0]}."
            )
        precisions.add(found["precision"])
    return "bf16" if precisions == {"bf16"} else "fp32"


def _inspect(files: list[str], gpu: bool) -> dict[str, Any]:
    code = code_digest("data", "models", "interventions", "metrics", "training", "study", "settings")
    return {
        "version": f"{recem.__version__} (code {code[:8]})",
        "missing": [file for file in files if not Path(file).is_file()],
        "precision": fast_precision(gpu),
    }


def spread_extract(backbone: Backbone, pictures: Pictures) -> Iterator[np.ndarray]:
    """``extract`` over the whole cluster, for large sets. The files' bytes travel, so nodes need no shared disk."""
    nodes = resources()
    if len(nodes) == 1 or len(pictures) < _SPREAD_FROM:
        yield from extract(backbone, pictures)
        return
    placement = Placement(1, 1, 0.25 if any(node.get("GPU") for node in nodes) else 0)
    task = ray.remote(_extract_chunk).options(num_cpus=1, num_gpus=placement.gpus)
    weights, pending = ray.put(backbone), deque[Any]()
    for start in range(0, len(pictures), _CHUNK):
        chunk = [p.read_bytes() if isinstance(p, Path) else p for p in pictures[start : start + _CHUNK]]
        pending.append(task.remote(weights, chunk))
        if len(pending) > 2 * placement.slots(nodes):
            yield ray.get(pending.popleft())
    yield from map(ray.get, pending)


def _extract_chunk(backbone: Backbone, pictures: Pictures) -> np.ndarray:
    return np.concatenate(list(extract(backbone, pictures, workers=1)))
