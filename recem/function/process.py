"""What the whole process shares, set up for one trial and put back after it.

torch is set up only if the function has it: at once if it is loaded, and else as the function imports it.
"""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from recem.runtime.imports import once_imported
from recem.runtime.isolation import restore_environment


@contextmanager
def isolated(threads: int) -> Iterator[None]:
    def isolate_torch(torch: Any) -> None:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)

    with ExitStack() as stack:
        stack.callback(restore_environment, dict(os.environ))
        stack.enter_context(chdir(Path.cwd()))
        stack.enter_context(once_imported("torch", isolate_torch))
        stack.enter_context(threadpool_limits(threads))
        yield


@contextmanager
def seeded(seed: int, device: str) -> Iterator[Callable[[], bool]]:
    """Start the global generators from ``seed``. Yield a test of whether anything may have been drawn from them."""
    first_states: dict[Callable[[], object], object] = {}

    def watch(state: Callable[[], object]) -> None:
        first_states[state] = state()

    def seed_torch(torch: Any) -> None:
        gpus = [] if device == "cpu" else [torch.device(device)]
        stack.enter_context(torch.random.fork_rng(devices=gpus, device_type="cuda"))
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        watch(lambda: torch.get_rng_state().numpy().tobytes())

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        watch(_python_and_numpy_states)
        stack.enter_context(once_imported("torch", seed_torch))
        yield lambda: device != "cpu" or any(state() != first for state, first in first_states.items())


def _python_and_numpy_states() -> tuple:
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), position
