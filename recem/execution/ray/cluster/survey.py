"""The checks of a cluster's nodes before the first trial."""

import time

import ray

from recem.errors import Notify, UnusableGpu, some
from recem.execution.ray.cluster import nodes
from recem.execution.ray.cluster.causes import summary_of
from recem.execution.ray.cluster.roster import Roster

BUSY_SECONDS = 30
"""How long a node's check may take before the study goes on without it. A new process needs about 10."""
_GPU_FRACTION = 0.01  # enough for Ray to show the GPU to a task
_PAUSE_SECONDS = 0.1


def survey(roster: Roster, notify: Notify) -> str:
    """Check that the nodes have this recem, the study's files and, if it needs one, a GPU that works.

    Returns the precision that is fast on all that have.
    """
    precisions: set[str] = set()
    while not precisions:
        wait_until_usable(roster)
        if roster.checks_gpus:
            precisions = _check_gpus(roster, notify)
        else:
            precisions = {roster.cpu_precisions[node] for node in roster.usable}
        roster.refuse_if_hopeless()
    return "bf16" if precisions == {"bf16"} else "fp32"


def wait_until_usable(roster: Roster) -> None:
    """Wait until a node has passed its check. Those that are slow to answer get no trial until they have."""
    deadline = time.monotonic() + BUSY_SECONDS
    roster.refresh()
    while not roster.usable or (roster.is_checking and time.monotonic() < deadline):
        roster.refuse_if_hopeless()
        if not (roster.usable or roster.is_checking):
            roster.wait_for_a_node()
        time.sleep(_PAUSE_SECONDS)
        roster.refresh()


def _check_gpus(roster: Roster, notify: Notify) -> set[str]:
    """Return the fast precisions of the GPUs that were free to be checked, and work."""
    # With max_calls=1 its process ends, and frees the GPU.
    task = ray.remote(num_cpus=0, num_gpus=_GPU_FRACTION, max_calls=1)(_gpu_precision)
    node_of = {nodes.on(node, task).remote(): node for node in roster.usable}
    answered, waiting = ray.wait(list(node_of), num_returns=len(node_of), timeout=BUSY_SECONDS)
    if waiting:
        busy = some([roster.name(node_of[answer]) for answer in waiting])
        plan = "Workers there will check their GPU before their first trial." if answered else "Waiting for a free one."
        notify(f"No GPU of {busy} could be checked in {BUSY_SECONDS} s; they are probably all busy. {plan}")
    if not answered:
        answered, waiting = ray.wait(waiting)
    for answer in waiting:
        ray.cancel(answer)
    precisions = set()
    for answer in answered:
        try:
            precisions.add(nodes.result(answer))
        except UnusableGpu as error:
            roster.exclude(node_of[answer], f"Ray grants a GPU there, but {error}")
        except ray.exceptions.RayError as error:
            roster.refresh()
            if node_of[answer] in roster.alive:
                roster.exclude(node_of[answer], f"The check of its GPU failed: {summary_of(str(error))}.")
    return precisions


def _gpu_precision() -> str:
    from recem.runtime.devices import checked_gpu, fast_precision

    checked_gpu()
    return fast_precision(gpu=True)
