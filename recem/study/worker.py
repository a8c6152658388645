"""One process of a trial: the trainable itself, or one of its DeepSpeed ranks."""

import os
import socket
from dataclasses import replace
from typing import Any, NamedTuple

import ray
import torch
import torch.distributed as dist

from recem.devices import CPU, checked_gpu
from recem.models import registry
from recem.records import Outcome
from recem.settings import Settings
from recem.study.keeper import KeptShelf
from recem.study.pruning import Rung, rungs_reached
from recem.training.team import Team
from recem.training.trial import Steps, Trial


class Report(NamedTuple):
    outcome: Outcome
    rung: Rung | None
    """The rung just reached; None when the trial has ended."""


class Grant(NamedTuple):
    """What Ray has given a worker."""

    node: str
    gpus: list[str]


class TrialWorker:
    """It makes no CUDA call before ``attach``, since CUDA reads its list of visible GPUs only once."""

    def __init__(self, config: dict[str, Any], rank: int = 0) -> None:
        self.keeper = ray.get_actor(config["keeper"])
        self.team = Team(CPU, config["cpus"], rank, config["workers"])
        self._on_gpu = bool(config["gpus"])
        self._attached = False
        self._inputs: tuple[str, Any] = ("", None)
        self._steps: Steps | None = None

    def __repr__(self) -> str:
        return f"recem rank {self.team.rank} of {self.team.size}"

    def grant(self) -> Grant:
        context = ray.get_runtime_context()
        return Grant(context.get_node_id(), context.get_accelerator_ids().get("GPU", []))

    def attach(self, grants: list[Grant]) -> None:
        """Take this worker's device, and load the user's models. ``grants`` are the whole team's.

        As in Ray Train, the ranks on one node see each other's GPUs, so that NCCL can connect them directly.
        """
        if self._on_gpu:
            own = self.grant()
            visible = sorted({gpu for grant in grants if grant.node == own.node for gpu in grant.gpus})
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible)
            device = checked_gpu(visible.index(own.gpus[0]))
            torch.cuda.set_device(device)
            self.team = replace(self.team, device=device)
        models, sources = ray.cloudpickle.loads(ray.get(self.keeper.fetch.remote("models")))
        registry.OWN.update(models)
        registry.SOURCES.update(sources)
        self._attached = True

    def host(self) -> tuple[str, int]:
        """Open the team's meeting point, on this node's own address only."""
        address = ray.util.get_node_ip_address()
        listener = socket.create_server((address, 0))
        port = listener.getsockname()[1]
        self._store = dist.TCPStore(
            address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return address, port

    def join(self, address: str, port: int) -> None:
        self.team.join(self._store if self.team.rank == 0 else dist.TCPStore(address, port))

    def begin(self, config: dict[str, Any]) -> None:
        if not self._attached:
            self.attach([self.grant()])
        if self._steps is not None:
            self._steps.close()  # a pruned trial still holds its engine
        if self._inputs[0] != config["inputs"]:
            (reference,) = ray.get(self.keeper.fetch.remote(config["inputs"]))
            self._inputs = config["inputs"], ray.get(reference)
        settings, shelf = Settings.model_validate_json(config["settings"]), KeptShelf(self.keeper, config["name"])
        self._trial = Trial(settings, config["seed"], self._inputs[1], self.team, shelf, config["final"])
        self._steps = self._trial.steps()
        self._rungs = rungs_reached(self._steps, config["prune"])

    def advance(self) -> Report:
        """Train to the next rung, or to the end."""
        rung = next(self._rungs, None)
        outcome = self._trial.outcome()
        outcome.facts["node"] = f"{outcome.facts['node']}/{ray.get_runtime_context().get_node_id()[:6]}"
        return Report(
            outcome if self.team.rank == 0 else Outcome(outcome.status, outcome.error, facts=outcome.facts), rung
        )
