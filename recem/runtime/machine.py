"""This machine's processors. Nothing here loads torch for trials that do without it."""

import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

_VECTOR_UNITS = {"AVX512": {"avx512vl", "avx512bw", "avx512dq", "fma"}, "AVX2": {"avx2", "fma"}, "DEFAULT": set()}
"""The CPU flags that each vector unit needs, under torch's name for the unit."""


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_precision() -> str:
    """Return bf16 where Linux lists the instructions for it. Emulated, it is slower than fp32."""
    return "bf16" if "avx512_bf16" in _cpu_flags() else "fp32"


def installed_gpus() -> list[str]:
    """Return each GPU as "DRIVER, NAME", whether or not this process may use it."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    query = [program, "--query-gpu=driver_version,name", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.splitlines() if answer.returncode == 0 else []


def visible_gpus(by_torch: bool) -> int:
    if by_torch:
        import torch

        return torch.cuda.device_count()
    installed = len(installed_gpus())
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return installed if listed is None else min(installed, sum(gpu not in ("", "-1") for gpu in listed.split(",")))


def describe(device: str) -> str:
    """Return the name of a device for a trial's row."""
    if device == "cpu":
        unit = next(name for name, flags in _VECTOR_UNITS.items() if flags <= _cpu_flags())
        return f"{platform.machine()} CPU ({unit})"
    if torch := sys.modules.get("torch"):
        return torch.cuda.get_device_name(torch.device(device))
    return _gpu_names()


@cache
def _gpu_names() -> str:
    """Return the names of the installed GPUs. Asking starts a process, which is too slow for every trial."""
    return " or ".join(sorted({gpu.partition(", ")[2] for gpu in installed_gpus()})) or "GPU"


@cache
def _cpu_flags() -> set[str]:
    file = Path("/proc/cpuinfo")
    return set(file.read_text().split()) if file.exists() else set()
