"""How much of a GPU each attempt reserves. A trial that ran out of memory on a shared GPU gets more of it."""

import re

from recem.execution.placement import Placement

_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|_ALLOC_FAILED|resource_?exhausted", re.IGNORECASE)
"""The words of torch, CUDA and CuPy; of cuBLAS and cuDNN; and of JAX and TensorFlow."""
_MOST_SHORTAGES = 3
"""The count of shortages at which all trials get more. A trial that ends well on the usual share takes one away."""


def lacked_its_share(placement: Placement, error: str | None) -> bool:
    """Return whether an error may come from sharing a GPU. Its memory is not divided, so a neighbour may have it."""
    return placement.shares_gpu and bool(_OUT_OF_MEMORY.search(error or ""))


class GpuShares:
    def __init__(self, usual: Placement) -> None:
        self.usual = usual
        self._enlarged: dict[str, Placement] = {}
        self._shortages = 0

    def of(self, trial_id: str) -> Placement:
        return max(self._enlarged.get(trial_id, self.usual), self.usual, key=lambda placement: placement.gpus)

    def ran_out(self, trial_id: str, placement: Placement) -> None:
        self._enlarged[trial_id] = placement.with_more_gpu()
        self._shortages += placement == self.usual
        if self._shortages >= _MOST_SHORTAGES:
            self.usual = self.usual.with_more_gpu()
            self._shortages = 0

    def succeeded(self, placement: Placement) -> None:
        if placement == self.usual:
            self._shortages = max(self._shortages - 1, 0)
