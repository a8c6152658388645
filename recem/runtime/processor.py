"""What this machine's CPU is fast at."""

from contextlib import suppress
from pathlib import Path


def fast_precision() -> str:
    """bf16 where Linux lists the instructions for it. Emulated, it is slower than fp32."""
    with suppress(OSError):
        if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
            return "bf16"
    return "fp32"
