"""What each trial reserves, and whether a cluster can ever give it."""

import math
from dataclasses import dataclass, replace

from recem.config.options import RunOptions
from recem.errors import InputError, counted
from recem.runtime.machine import usable_cpus, visible_gpus
from recem.search.protocols import Slot

Resources = dict[str, float]
NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}
"""The environment of a trial that is granted no GPU. Ray leaves them all visible to it."""
_SHARED_GPU = 0.25
_MOST_LOADER_CPUS = 8


def this_machine(by_torch: bool) -> list[Resources]:
    return [{"CPU": usable_cpus(), "GPU": visible_gpus(by_torch)}]


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: int
    gpus: float

    @staticmethod
    def that_fits(options: RunOptions, nodes: list[Resources], whole_gpu: bool) -> "Placement":
        placement = Placement.choose(options, nodes, whole_gpu)
        if not placement.slots(nodes):
            raise InputError(placement.shortfall(nodes))
        return placement

    @staticmethod
    def choose(options: RunOptions, nodes: list[Resources], whole_gpu: bool) -> "Placement":
        """Return what each trial reserves, whether or not the nodes have room for it.

        Small trials share a GPU. One that needs a whole GPU also gets that GPU's share of the cores, to feed it.
        """
        with_gpu = [node for node in nodes if node.get("GPU")]
        if options.gpus is not None:
            gpus = options.gpus
        elif not with_gpu:
            gpus = 0.0
        else:
            gpus = 1.0 if whole_gpu or options.workers > 1 else _SHARED_GPU
        if not 0 <= gpus <= 1:
            raise InputError(f"--gpus-per-worker takes 0 to 1; got {gpus:g}. For more, raise --workers-per-trial.")
        if options.workers > 1 and 0 < gpus < 1:
            raise InputError("The workers of one trial cannot share a GPU: give --gpus-per-worker 1 or 0.")
        cpu_share = min((int(node.get("CPU", 0) * gpus / node["GPU"]) for node in with_gpu), default=1)
        default_cpus = min(max(cpu_share, 1), _MOST_LOADER_CPUS) if whole_gpu else 1
        return Placement(options.workers, options.cpus or default_cpus, gpus)

    @property
    def bundle(self) -> Resources:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    @property
    def slot(self) -> Slot:
        """The device and threads of the first worker."""
        return Slot("cuda:0" if self.gpus else "cpu", self.cpus, size=self.workers)

    @property
    def shares_gpu(self) -> bool:
        return 0 < self.gpus < 1

    @property
    def _workers_per_gpu(self) -> int:
        return math.floor(1 / self.gpus + 1e-9)

    def with_more_gpu(self) -> "Placement":
        """Return the placement at which half as many trials share a GPU."""
        return replace(self, gpus=1 / max(self._workers_per_gpu // 2, 1))

    def workers_on(self, node: Resources) -> int:
        by_gpu = node.get("GPU", 0) * self._workers_per_gpu if self.gpus else math.inf
        return int(min(node.get("CPU", 0) // self.cpus, by_gpu))

    def slots(self, nodes: list[Resources]) -> int:
        """Return how many trials run at once on these nodes."""
        return sum(map(self.workers_on, nodes)) // self.workers

    def shortfall(self, nodes: list[Resources]) -> str:
        cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        return (
            f"A trial needs {self.workers * self.cpus} CPUs and {self.workers * self.gpus:g} GPUs ({self}), "
            f"and the cluster has {cpus:g} CPUs and {gpus:g} GPUs: "
            f"room for {sum(map(self.workers_on, nodes))} such workers."
        )

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        return f"{counted(self.workers, 'worker')} with {counted(self.cpus, 'CPU')}{gpus}"
