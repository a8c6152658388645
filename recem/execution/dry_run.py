"""``--dry-run``: what a study would do, where, and about how long it would take. Nothing is stored."""

import math
import time
from typing import Any

import pandas as pd

from recem.config.budget import at_least
from recem.config.options import RunOptions
from recem.errors import InputError, Notify
from recem.execution.local import local_placement
from recem.execution.placement import Placement, Resources, this_machine
from recem.execution.ray.cluster.connection import connected
from recem.execution.ray.cluster.discovery import find_cluster
from recem.search.budget.allocation import fitted, shape_of
from recem.search.protocols import Needs
from recem.search.resolved import ResolvedStudy
from recem.store.clock import seconds_spent
from recem.store.manifest import Manifest
from recem.store.store import Store

_RAY_START_SECONDS = 12.0
"""The time to start a local Ray and to shut it down."""
_RAY_SECONDS_PER_TRIAL = 0.1
_SUGGESTION_SECONDS = 0.2
_ANALYSIS_SECONDS = 4.5
"""The time to analyse one metric whose settings are ranked, or from which finalists are chosen."""
_LEAST_CONFIGURATIONS_TO_RANK = 12
_MOST_OVERESTIMATE = 2.0
"""The largest factor by which a trial's time may be overestimated, since the trial may stop early."""


def dry_run(resolved: ResolvedStudy, notify: Notify) -> dict[str, Any]:
    options = resolved.options
    start = resolved.start(notify)
    manifest = start.manifest
    study = manifest.study
    known = resolved.known(manifest)
    load_seconds = time.monotonic() - options.started
    placement, at_once, nodes = _place_trials(options, resolved.workload.check(known), notify)

    store = Store(resolved.folder, manifest)
    stored = store.trials(["phase", "seconds"]) if start.resumes else pd.DataFrame(columns=["phase", "seconds"])
    left = _trials_left(manifest, stored)
    estimate = resolved.workload.estimate(manifest, known, placement.slot, sum(left.values()))
    mean_seconds = stored.groupby("phase")["seconds"].mean()
    is_every_phase_timed = all(phase in mean_seconds for phase in left if left[phase])
    if len(stored) and (estimate["seconds"] is None or is_every_phase_timed):
        overall_mean = stored["seconds"].mean()
        estimate["seconds"] = sum(count * mean_seconds.get(phase, overall_mean) for phase, count in left.items())
    estimate["trial_seconds"] = estimate["seconds"]
    analyses = estimate.pop("analyses", 2)
    start_seconds = load_seconds + estimate.pop("warm_up_seconds", 0)
    if not options.in_process:  # the workers load what this process has
        start_seconds += load_seconds + _RAY_START_SECONDS
    if estimate["seconds"] is not None and any(left.values()):
        estimate["seconds"] = _wall_seconds(estimate["seconds"], left, at_once, options.in_process)
    if study.budget and study.budget.seconds and any(left.values()):
        seconds = study.budget.seconds - (seconds_spent(store) if start.resumes else 0)
        if estimate["seconds"] and not manifest.history.rounds:
            trials = len(stored) + sum(left.values()) * (seconds - start_seconds) / estimate["seconds"]
            manifest.record_counts(fitted(manifest.study, shape_of(manifest), manifest.history.pinned, trials))
            left = _trials_left(manifest, stored)
            estimate.pop("stages", None)
        estimate["seconds"] = max(seconds, 0)
    elif estimate["seconds"]:
        ranks_settings = study.searches and manifest.counts.explore >= _LEAST_CONFIGURATIONS_TO_RANK
        # The report alone counts as one analysis.
        estimate["seconds"] += start_seconds + _ANALYSIS_SECONDS * (1 + ranks_settings * analyses)
    return {
        "study": study.name,
        "out": resolved.folder.location,
        "trials": manifest.planned(),
        "trials_left": sum(left.values()),
        "budget": study.budget and str(study.budget),
        "until_settled": study.until_settled and not manifest.history.settled,
        "placement": vars(placement) | {"trials_at_once": at_once, "nodes": nodes},
        **estimate,
    }


def check_time_budget(resolved: ResolvedStudy) -> None:
    """Refuse a time budget that is far too small, if the study is new and this machine's speed is what counts."""
    options = resolved.options
    if not (options.budget and options.budget.seconds) or options.address not in (None, "none"):
        return
    start = resolved.start()
    manifest = start.manifest
    if start.resumes or (not options.in_process and find_cluster(None, print)):
        return
    manifest.record_counts(fitted(manifest.study, shape_of(manifest), manifest.history.pinned, 0))
    known = resolved.known(manifest)[:1]
    placement, at_once, _ = _place_trials(options, resolved.workload.check(known), print)
    trials = sum(manifest.planned().values())
    seconds = resolved.workload.estimate(manifest, known, placement.slot, trials)["seconds"]
    work = (seconds or 0) / min(at_once, trials)
    spent = time.monotonic() - options.started
    if work and spent + work / _MOST_OVERESTIMATE > options.budget.seconds:
        raise InputError(
            f"--budget {options.budget} is too small for even {trials} trials. "
            f"The least that would do is about {at_least(1.2 * (2 * spent + work))}."
        )


def _place_trials(options: RunOptions, needs: Needs, notify: Notify) -> tuple[Placement, int, int]:
    """Return a trial's placement, how many trials run at once, and the number of nodes."""
    if options.in_process:
        return local_placement(options, needs), 1, 1
    nodes, autoscales = _available_nodes(options, needs, notify)
    if autoscales:
        notify("This cluster may autoscale, and a dry run starts no node. It goes by the nodes that are up now.")
        placement = Placement.choose(options, nodes, needs.whole_gpu)
        return placement, max(placement.slots(nodes), 1), len(nodes)
    placement = Placement.that_fits(options, nodes, needs.whole_gpu)
    return placement, placement.slots(nodes), len(nodes)


def _trials_left(manifest: Manifest, stored: pd.DataFrame) -> dict[str, int]:
    return {phase: max(count - int((stored["phase"] == phase).sum()), 0) for phase, count in manifest.planned().items()}


def _wall_seconds(trial_seconds: float, left: dict[str, int], at_once: int, in_process: bool) -> float:
    """Return the elapsed time of the trials left. The search and the confirmation each end with idle workers."""
    trials = sum(left.values())
    rounds = sum(math.ceil(count / max(at_once, 1)) for count in (trials - left["confirm"], left["confirm"]))
    seconds_per_trial = trial_seconds / trials + (0 if in_process else _RAY_SECONDS_PER_TRIAL)
    return rounds * seconds_per_trial + _SUGGESTION_SECONDS * left["optimize"]


def _available_nodes(options: RunOptions, needs: Needs, notify: Notify) -> tuple[list[Resources], bool]:
    """Return the nodes that are up, and whether an autoscaler may add others."""
    address = find_cluster(options.address, notify)
    if address is None:
        return this_machine(needs.uses_torch), False
    with connected(address, "dry run", options.dashboard_host):
        from recem.execution.ray.cluster import autoscaler, nodes

        return nodes.resources(), autoscaler.is_present()
