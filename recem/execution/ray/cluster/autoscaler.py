"""Ray's autoscaler, as a job can know it.

It publishes neither its node types nor its limits, only what it is starting. So the way to learn whether a cluster can
grow to fit a trial is to ask for one, and to watch. Ray has no public call for any of its reports.
"""

import json
import time
from collections.abc import Collection
from typing import NamedTuple

import ray
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from recem.errors import Notify, duration
from recem.execution.placement import Placement
from recem.execution.ray.cluster import nodes

_V1_STATUS_KEY = b"__autoscaling_status"
_V1_UNMANAGED = "node_"
"""The prefix of the node types that version 1 makes up for a cluster that it only watches."""
_FIRST_REPORT_SECONDS = 10
_ROUNDS_TO_DECLINE = 4
"""The reports without a launch that amount to a no. The first two may have begun before the demand was known."""
_SILENT_SECONDS = 180
_REMINDER_SECONDS = 600
_PAUSE_SECONDS = 0.5


class _Report(NamedTuple):
    round: float
    """A number that changes with each of the autoscaler's rounds, and is 0 before the first."""
    manages_nodes: bool
    is_launching: bool


def is_present() -> bool:
    """Return whether a launcher such as KubeRay or ``ray up`` manages the nodes, and so may add some."""
    deadline = time.monotonic() + _FIRST_REPORT_SECONDS
    report = _latest_report()
    while not (report.round or report.manages_nodes) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
        report = _latest_report()
    return report.manages_nodes


def is_launching() -> bool:
    return _latest_report().is_launching


def grow_to_fit(placement: Placement, notify: Notify, avoid: Collection[str] = ()) -> bool:
    """Ask for the nodes of one trial, and wait until they are up. Return False if the autoscaler starts none."""
    notify(f"No node that is up has room for {placement}. Asking the autoscaler.")
    selectors = [nodes.none_of(avoid)] * placement.workers if avoid else None
    # Unlike `request_resources`, a placement group ends with its job and does not replace another job's request.
    demand = ray.util.placement_group([placement.bundle] * placement.workers, bundle_label_selector=selectors)
    try:
        return _wait_for_room(placement, notify, avoid)
    finally:
        ray.util.remove_placement_group(demand)


def _wait_for_room(placement: Placement, notify: Notify, avoid: Collection[str]) -> bool:
    started = last_heard = last_told = time.monotonic()
    last_round = _latest_report().round
    idle_rounds = 0
    while not placement.slots(nodes.resources(without=avoid)):
        if idle_rounds >= _ROUNDS_TO_DECLINE:
            notify("The autoscaler starts no such node.")
            return False
        if time.monotonic() - last_heard > _SILENT_SECONDS:
            notify(f"Warning: the autoscaler has not answered in {_SILENT_SECONDS} s. `ray status` may say why.")
            return False
        if time.monotonic() - last_told > _REMINDER_SECONDS:
            last_told = time.monotonic()
            notify(f"The nodes have not come up in {duration(last_told - started)}: see `ray status`. Still waiting.")
        time.sleep(_PAUSE_SECONDS)
        report = _latest_report()
        if report.round != last_round:
            last_round = report.round
            last_heard = time.monotonic()
            idle_rounds = 0 if report.is_launching else idle_rounds + 1
    return True


def _latest_report() -> _Report:
    """Read the report of whichever version of the autoscaler runs."""
    client = internal_kv_get_gcs_client()
    v1_status = json.loads(client.internal_kv_get(_V1_STATUS_KEY, namespace=None) or "{}")
    if summary := v1_status.get("autoscaler_report"):
        return _Report(
            round=v1_status["time"],
            manages_nodes=any(not name.startswith(_V1_UNMANAGED) for name in summary["node_type_mapping"].values()),
            is_launching=bool(summary["pending_nodes"] or summary["pending_launches"]),
        )
    status = GetClusterStatusReply.FromString(client.get_cluster_status())
    state = status.autoscaling_state
    return _Report(
        round=state.last_seen_cluster_resource_state_version,
        manages_nodes=any(node.instance_id for node in status.cluster_resource_state.node_states),
        is_launching=bool(state.pending_instance_requests or state.pending_instances),
    )
