"""One process of a trial: the trainable itself, or one of its DeepSpeed ranks."""

import os
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import ray

from recem.errors import ClusterFault, UnusableGpu
from recem.execution.gpu_shares import lacked_its_share
from recem.execution.holds import User
from recem.execution.placement import NO_GPUS
from recem.execution.ray.cluster.causes import Process, summary_of
from recem.execution.ray.cluster.services import ServiceClient
from recem.execution.ray.driver.monitor import Reporter
from recem.execution.ray.messages import Assignment, Ending, Finished, Interrupted, TurnedAway
from recem.execution.ray.worker.interfaces import choose_interface
from recem.execution.ray.worker.leftovers import send_to_driver
from recem.execution.ray.worker.remote_cache import RemoteCache, Routes
from recem.execution.ray.worker.shipping import Shipment
from recem.records import Outcome, Report
from recem.search.protocols import TrialContext, TrialRunner
from recem.store.scratch import ScratchPlaces


class Grant(NamedTuple):
    """What Ray has given a worker."""

    node: str
    gpus: list[str]


class TrialWorker:
    """Runs trials in this process.

    It makes no CUDA call before ``attach``, since CUDA reads its list of visible GPUs only once.
    """

    def __init__(self, first: Assignment, rank: int = 0) -> None:
        self.slot = replace(first.placement.slot, rank=rank)
        self._placement = first.placement
        if not first.placement.gpus:
            os.environ.update(NO_GPUS)
        self._node = ray.get_runtime_context().get_node_id()
        self._cache = ServiceClient(f"{first.study}-cache")
        self._monitor = ServiceClient(f"{first.study}-monitor")
        self._checks_gpu = first.checks_gpu
        self._runner: TrialRunner | None = None
        self._fetch_inputs = lru_cache(maxsize=1)(self._fetch)  # the next trial most likely has the same

    def __repr__(self) -> str:
        return f"recem rank {self.slot.rank} of {self.slot.size}"

    def processes(self) -> list[Process]:
        return [Process.this(self._node)]

    def grant(self) -> Grant:
        return Grant(self._node, ray.get_runtime_context().get_accelerator_ids().get("GPU", []))

    def attach(self, grants: list[Grant]) -> Ending | None:
        """Take this worker's device, and load the user's code. ``grants`` are those of all the trial's workers."""
        try:
            if self._checks_gpu:
                self._take_gpu(grants)
            self._shipment: Shipment = self._fetch("shipment")
            self._routes: Routes = self._fetch("routes")
            self._places: ScratchPlaces = self._fetch("scratch")
        except UnusableGpu as error:
            if lacked_its_share(self._placement, str(error)):
                return Finished(Outcome("failed", str(error).partition("\n")[0]), frozenset([self._node]))
            return TurnedAway(self._node, f"Ray grants a GPU there, but {error}")
        except ClusterFault as fault:
            return Interrupted(str(fault))
        try:
            self._runner = self._shipment.unpack()
        except Exception as error:
            return TurnedAway(self._node, f"It cannot load your code: {type(error).__name__}: {error}")
        return None

    def _take_gpu(self, grants: list[Grant]) -> None:
        """Make the granted GPU this worker's device.

        As in Ray Train, the ranks on one node see each other's GPUs, so that NCCL can connect them directly.
        """
        import torch

        from recem.runtime.devices import checked_gpu

        own_grant = self.grant()
        visible = sorted({gpu for grant in grants if grant.node == own_grant.node for gpu in grant.gpus})
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
        device = checked_gpu(visible.index(own_grant.gpus[0]))
        torch.cuda.set_device(device)
        self.slot = replace(self.slot, device=str(device))

    def host(self) -> tuple[str, int]:
        """Open the store in which the ranks meet, on this node's own address only."""
        from torch import distributed

        address = ray.util.get_node_ip_address()
        listener = socket.create_server((address, 0))
        port = listener.getsockname()[1]
        self._store = distributed.TCPStore(
            address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return address, port

    def join(self, address: str, port: int) -> None:
        from torch import distributed

        from recem.runtime.devices import join_group

        choose_interface(ray.util.get_node_ip_address())
        store = self._store if self.slot.rank == 0 else distributed.TCPStore(address, port)
        join_group(store, self.slot.device, self.slot.rank, self.slot.size)

    def run(self, assignment: Assignment, processes: Sequence[Process]) -> Ending:
        """Run this worker's part of an attempt. ``processes`` are those of all the trial's workers."""
        if self._runner is None and (refusal := self.attach([self.grant()])):
            return refusal
        for stream in (sys.stdout, sys.stderr):  # one log holds the prints of many trials
            print(f"--- recem trial {assignment.spec.trial_id} ---", file=stream, flush=True)
        try:
            if self.slot.rank > 0:  # its curves, tables and model are the first rank's again
                full_outcome = self._train(assignment, lambda report: None, lambda: None)
                outcome = Outcome(full_outcome.status, full_outcome.error, facts=full_outcome.facts)
            else:
                with closing(Reporter(self._monitor, assignment.attempt, processes)) as reporter:
                    outcome = self._train(assignment, reporter.report, reporter.step)
        except ClusterFault as fault:
            return Interrupted(str(fault))
        outcome.facts["node"] = f"{outcome.facts['node']}/{self._node[:6]}"
        return Finished(outcome, frozenset([self._node]))

    def _train(self, assignment: Assignment, on_report: Callable[[Report], None], on_step: Callable) -> Outcome:
        assert self._runner is not None
        spec = assignment.spec
        inputs = self._fetch_inputs(assignment.inputs_key)
        self._shipment.enter_folder()  # Tune, or the last trial, may have left it
        user = User(spec.trial_id, spec.seed, assignment.study)
        cache = RemoteCache(self._cache, self._routes, user, on_report)
        scratch = self._places.of_trial(spec.attempts_key)
        context = TrialContext(self.slot, cache, on_report, on_step, cache.copy_images, scratch)
        outcome = self._runner.run(spec, inputs, context)
        if not self._places.is_shared:
            send_to_driver(self._cache, self._places, spec, outcome, on_step)
        return outcome

    def _fetch(self, key: str) -> Any:
        (reference,) = self._cache.call("fetch", key)
        try:
            return ray.get(reference)
        except ray.exceptions.RayError as error:
            raise ClusterFault(f"Its inputs did not arrive: {summary_of(str(error))}") from None
