"""One process of a trial: the trainable itself, or one of its DeepSpeed ranks."""

import os
import socket
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ray
import torch
from torch import distributed

from recem.devices import CPU, checked_gpu
from recem.errors import InputError
from recem.execution.placement import Placement
from recem.execution.ray.cache_actor import RemoteCache
from recem.execution.ray.shipping import Shipment
from recem.records import Outcome
from recem.search.protocols import TrialContext, TrialRunner
from recem.search.pruning import Rung
from recem.search.trials import TrialSpec
from recem.training.distributed import DistContext


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs to run a trial."""

    spec: TrialSpec
    placement: Placement
    study: str
    """The start of the names of the study's actors."""
    inputs_key: str

    def __repr__(self) -> str:
        return self.spec.trial_id  # Tune puts it in the names of its folders


class Grant(NamedTuple):
    """What Ray has given a worker."""

    node: str
    gpus: list[str]


class TrialWorker:
    """It makes no CUDA call before ``attach``, since CUDA reads its list of visible GPUs only once."""

    def __init__(self, first: Assignment, rank: int = 0) -> None:
        self.study = first.study
        self.cache = ray.get_actor(f"{first.study}-cache")
        self.dist = DistContext(CPU, first.placement.cpus, rank, first.placement.workers)
        self._on_gpu = bool(first.placement.gpus)
        self._shipment: Shipment = self._fetch("shipment")
        self._runner: TrialRunner | None = None
        self._inputs_key = ""
        self._inputs: Any = None

    def __repr__(self) -> str:
        return f"recem rank {self.dist.rank} of {self.dist.size}"

    def grant(self) -> Grant:
        context = ray.get_runtime_context()
        return Grant(context.get_node_id(), context.get_accelerator_ids().get("GPU", []))

    def attach(self, grants: list[Grant]) -> None:
        """Take this worker's device, and load the user's code. ``grants`` are those of all the trial's workers.

        As in Ray Train, the ranks on one node see each other's GPUs, so that NCCL can connect them directly.
        """
        if self._on_gpu:
            own = self.grant()
            visible = sorted({gpu for grant in grants if grant.node == own.node for gpu in grant.gpus})
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
            device = checked_gpu(visible.index(own.gpus[0]))
            torch.cuda.set_device(device)
            self.dist = replace(self.dist, device=device)
        try:
            self._runner = self._shipment.unpack()
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise InputError(f"Node {socket.gethostname()} cannot load your code: {problem}") from None

    def host(self) -> tuple[str, int]:
        """Open the store in which the ranks meet, on this node's own address only."""
        address = ray.util.get_node_ip_address()
        listener = socket.create_server((address, 0))
        port = listener.getsockname()[1]
        self._store = distributed.TCPStore(
            address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return address, port

    def join(self, address: str, port: int) -> None:
        self.dist.join(self._store if self.dist.rank == 0 else distributed.TCPStore(address, port))

    def run(self, assignment: Assignment) -> Outcome:
        if self._runner is None:
            self.attach([self.grant()])
        assert self._runner is not None
        if self._inputs_key != assignment.inputs_key:
            self._inputs = self._fetch(assignment.inputs_key)
            self._inputs_key = assignment.inputs_key
        self._shipment.enter_folder()  # Tune, or the last trial, may have left it
        cache = RemoteCache(self.cache, assignment.spec.trial_id)
        context = TrialContext(self.dist, cache, self._should_stop, on_epoch=lambda line: None)
        outcome = self._runner.run(assignment.spec, self._inputs, context)
        outcome.facts["node"] = f"{outcome.facts['node']}/{ray.get_runtime_context().get_node_id()[:6]}"
        if self.dist.rank > 0:  # its tables and its model are the first rank's again
            return Outcome(outcome.status, outcome.error, facts=outcome.facts)
        return outcome

    def _fetch(self, key: str) -> Any:
        (reference,) = ray.get(self.cache.fetch.remote(key))
        return ray.get(reference)

    def _should_stop(self, rung: Rung) -> bool:
        return self.dist.run_on_rank0(lambda: ray.get(ray.get_actor(f"{self.study}-pruner").should_stop.remote(rung)))
