"""The cluster's nodes and their resources."""

from collections.abc import Collection
from typing import Any

import ray
from ray.core.generated.common_pb2 import NodeDeathInfo
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from recem.errors import InputError
from recem.execution.placement import Resources

Node = dict[str, Any]
"""A node as ``ray.nodes()`` lists it."""
_ID_LABEL = "ray.io/node-id"
START_SECONDS = 90


def resources(without: Collection[str] = ()) -> list[Resources]:
    """Return the resources of each node that takes new work."""
    left_out = {*without, *draining()}
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["NodeID"] not in left_out]


def draining() -> set[str]:
    """Return the ids of the nodes that have been told to leave, and are still up. Ray has no public call for that."""
    return set(ray._private.state.state.get_draining_nodes())


def was_drained(node: Node) -> bool:
    return node["DeathReason"] in (NodeDeathInfo.AUTOSCALER_DRAIN_PREEMPTED, NodeDeathInfo.AUTOSCALER_DRAIN_IDLE)


def why_idle() -> str:
    """Return the message for a study in which no trial has started. Ray itself would wait without a word."""
    free = ray.available_resources()
    return (
        f"No trial has started in {START_SECONDS} s. The cluster has {free.get('CPU', 0):g} CPUs and "
        f"{free.get('GPU', 0):g} GPUs free. If no other job holds the rest, Ray's workers may be failing to start: "
        "see raylet.err under Logs in the dashboard. Still waiting."
    )


def on(node: str, task: Any) -> Any:
    """Return the task, bound to the node with this id."""
    return task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))


def any_of(nodes: Collection[str]) -> dict[str, str]:
    """Return a label selector for these nodes."""
    return {_ID_LABEL: f"in({','.join(sorted(nodes))})"}


def none_of(nodes: Collection[str]) -> dict[str, str]:
    """Return a label selector for all other nodes, including those that have yet to join."""
    return {_ID_LABEL: f"!{any_of(nodes)[_ID_LABEL]}"}


def result(references: Any) -> Any:
    """Call ``ray.get``, and raise an ``InputError`` as it was raised, without Ray's traceback in its message."""
    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
