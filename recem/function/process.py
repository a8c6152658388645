"""What the whole process shares, set up for one trial and put back after it."""

import os
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from recem.concept.training.distributed import DistContext
from recem.concept.training.hardware import limited_threads
from recem.runtime.isolation import restore_environment


@contextmanager
def isolated(dist: DistContext) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(restore_environment, dict(os.environ))
        stack.enter_context(chdir(Path.cwd()))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.enter_context(torch.set_grad_enabled(torch.is_grad_enabled()))
        stack.enter_context(limited_threads(dist.threads))
        stack.enter_context(threadpool_limits(dist.threads))
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[Callable[[], bool]]:
    """The global generators start from ``seed``. Gives a test of whether anything may have been drawn from them."""
    gpus = [device] if device.type == "cuda" else []
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(torch.random.fork_rng(devices=gpus, device_type="cuda"))
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        first = _generator_states()
        yield lambda: bool(gpus) or _generator_states() != first


def _generator_states() -> tuple:
    _, words, *place = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), place, torch.get_rng_state().numpy().tobytes()
