"""The cluster's nodes and their resources."""

from typing import Any

import ray

from recem.errors import InputError
from recem.study.placement import Resources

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


def result(references: Any) -> Any:
    """``ray.get``, but a mistake in the input comes back as it was raised, without Ray's traceback in its message."""
    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
