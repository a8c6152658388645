"""``--dry-run``: what a study would do, where, and about how long it would take. Nothing is stored."""

from typing import Any

from recem.config.options import RunOptions
from recem.errors import Notify
from recem.execution.local import local_placement
from recem.execution.placement import Placement, Resources, this_machine
from recem.execution.ray.connection import connected, find_cluster
from recem.search.resolved import ResolvedStudy
from recem.store.store import Store


def dry_run(resolved: ResolvedStudy, notify: Notify) -> dict[str, Any]:
    start = resolved.start(notify)
    study = start.study
    known = resolved.known(study)
    needs = resolved.workload.check(known)
    if resolved.options.in_process:
        nodes = this_machine()
        placement = local_placement(resolved.options, needs)
        at_once = 1
    else:
        nodes = _nodes(resolved.options, notify)
        placement = Placement.that_fits(resolved.options, nodes, needs.whole_gpu)
        at_once = placement.slots(nodes)

    planned = study.planned()
    stored_seconds = Store(resolved.folder, study).trials(["seconds"])["seconds"] if start.resumes else []
    left = max(sum(planned.values()) - len(stored_seconds), 0)
    estimate = resolved.workload.estimate(study, known, placement, left)
    if estimate["seconds"] is None and len(stored_seconds):
        estimate["seconds"] = left * sum(stored_seconds) / len(stored_seconds)
    if estimate["seconds"] is not None:
        estimate["seconds"] /= max(min(at_once, left), 1)
    return {
        "study": study.name,
        "out": resolved.folder.location,
        "trials": planned,
        "trials_left": left,
        "placement": vars(placement) | {"trials_at_once": at_once, "nodes": len(nodes)},
        **estimate,
    }


def _nodes(options: RunOptions, notify: Notify) -> list[Resources]:
    address = find_cluster(options.address, notify)
    if address is None:
        return this_machine()
    with connected(address, "dry run", options.dashboard_host):
        from recem.execution.ray import nodes

        return nodes.potential()
