"""The checks of a cluster's nodes before the first trial."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import recem
from recem.devices import checked_gpu
from recem.errors import InputError, Notify, UnusableGpu, some
from recem.execution.placement import Placement
from recem.execution.ray.nodes import result
from recem.hashing import trial_code_digest
from recem.training.hardware import fast_precision

Node = dict[str, Any]

BUSY_SECONDS = 30
"""How long a node's GPU check may take before its GPUs count as busy. A new process needs about 10."""
_SLIVER = 0.01  # of a GPU: enough for Ray to show it to a task


class _Facts(NamedTuple):
    version: str
    missing: list[str]
    cpu_precision: str


def survey(placement: Placement, files: Sequence[Path], notify: Notify) -> str:
    """Check that every node that can take a worker has this recem, these files and a GPU that works, if it needs one.

    Returns the precision that is fast on all of them.
    """
    nodes = _worker_nodes(placement, notify)
    precisions = _check_installations(nodes, files)
    if placement.gpus:
        precisions = _check_gpus(nodes, notify)
    return "bf16" if precisions == {"bf16"} else "fp32"


def _worker_nodes(placement: Placement, notify: Notify) -> list[Node]:
    """If there is none yet, a task with a worker's needs makes the autoscaler start one."""
    while not (nodes := [node for node in ray.nodes() if node["Alive"] and placement.workers_on(node["Resources"])]):
        notify(f"No node that can take {placement} is up yet. Waiting for one, to check it and choose the precision.")
        ray.get(ray.remote(num_cpus=placement.cpus, num_gpus=placement.gpus)(lambda: None).remote())
    return nodes


def _check_installations(nodes: list[Node], files: Sequence[Path]) -> set[str]:
    """Returns the fast precisions of the nodes' CPUs. The tasks reserve nothing, so a busy node answers too."""
    own = _inspect([])
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in nodes if node["NodeID"] != here]
    precisions = {own.cpu_precision} if len(others) < len(nodes) else set()
    task = ray.remote(num_cpus=0)(_inspect)
    listed = ray.put([str(file) for file in files])
    answers = [_on(node, task).remote(listed) for node in others]
    for node, answer in zip(others, answers, strict=True):
        found = _result(node, answer)
        if found.version != own.version:
            raise InputError(f"Node {_name(node)} has recem {found.version}, and this machine has {own.version}.")
        if found.missing:
            raise InputError(
                f"Fine-tuning needs the images at the same path on every node. Node {_name(node)} lacks "
                f"{len(found.missing)}, such as {found.missing[0]}."
            )
        precisions.add(found.cpu_precision)
    return precisions


def _check_gpus(nodes: list[Node], notify: Notify) -> set[str]:
    """Returns the fast precisions of the GPUs that were free to be checked, of which there is at least one."""
    task = ray.remote(num_cpus=0, num_gpus=_SLIVER, max_calls=1)(_gpu_precision)  # its process ends, and frees the GPU
    asked = {_on(node, task).remote(): node for node in nodes}
    answered, waiting = ray.wait(list(asked), num_returns=len(asked), timeout=BUSY_SECONDS)
    if waiting:
        busy = some([_name(asked[answer]) for answer in waiting])
        plan = "Workers there will check their GPU before their first trial." if answered else "Waiting for a free one."
        notify(f"No GPU of {busy} could be checked in {BUSY_SECONDS} s; they are probably all busy. {plan}")
    if not answered:
        answered, waiting = ray.wait(waiting)
    for answer in waiting:
        ray.cancel(answer)
    return {_result(asked[answer], answer) for answer in answered}


def _inspect(files: list[str]) -> _Facts:
    code = trial_code_digest()
    return _Facts(
        version=f"{recem.__version__} (code {code[:8]})",
        missing=[file for file in files if not Path(file).is_file()],
        cpu_precision=fast_precision(gpu=False),
    )


def _gpu_precision() -> str:
    checked_gpu()
    return fast_precision(gpu=True)


def _on(node: Node, task: Any) -> Any:
    return task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))


def _result(node: Node, answer: Any) -> Any:
    try:
        return result(answer)
    except UnusableGpu as error:
        raise UnusableGpu(f"Ray grants a GPU on node {_name(node)}, but {error}") from None
    except ray.exceptions.RayError as error:
        raise InputError(f"Node {_name(node)} cannot run recem: {str(error).strip().splitlines()[-1]}") from None


def _name(node: Node) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
