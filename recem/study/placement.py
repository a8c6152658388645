"""What each trial reserves, and whether a cluster can ever give it."""

import math
from dataclasses import dataclass

from recem.errors import InputError
from recem.study.request import Request

Resources = dict[str, float]
_SHARED_GPU = 0.25
_MOST_LOADER_CPUS = 8


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: int
    gpus: float

    @staticmethod
    def choose(request: Request, nodes: list[Resources], finetunes: bool) -> "Placement":
        """Frozen-feature trials share a GPU. A fine-tuning one gets a whole one, and cores to decode images."""
        with_gpu = [node for node in nodes if node.get("GPU")]
        gpus = request.gpus
        if gpus is None:
            gpus = 0.0 if not with_gpu else 1.0 if finetunes or request.workers > 1 else _SHARED_GPU
        if not 0 <= gpus <= 1:
            raise InputError(f"--gpus-per-worker takes 0 to 1; got {gpus:g}. For more, raise --workers-per-trial.")
        if request.workers > 1 and 0 < gpus < 1:
            raise InputError("The workers of one trial cannot share a GPU: give --gpus-per-worker 1 or 0.")
        spare = min((int(node.get("CPU", 0) * gpus / node["GPU"]) for node in with_gpu), default=1)
        cpus = request.cpus or (min(max(spare, 1), _MOST_LOADER_CPUS) if finetunes else 1)
        return Placement(request.workers, cpus, gpus)

    @property
    def bundle(self) -> Resources:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def workers_on(self, node: Resources) -> int:
        by_gpu = node.get("GPU", 0) * math.floor(1 / self.gpus + 1e-9) if self.gpus else math.inf
        return int(min(node.get("CPU", 0) // self.cpus, by_gpu))

    def slots(self, nodes: list[Resources]) -> int:
        """How many trials run at once."""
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
        return f"{self.workers} worker{'s' * (self.workers > 1)} with {self.cpus} CPU{'s' * (self.cpus > 1)}{gpus}"
