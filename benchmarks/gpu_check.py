"""Runs the GPU tests and benchmarks without Ray, and prints a summary to paste into a bug report.

    python benchmarks/gpu_check.py      # or: make test-gpu

It ends within 8 minutes, and exits with 0 only if every part passed.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from xml.etree import ElementTree

import torch

import recem
from recem.errors import UnusableGpu
from recem.runtime import devices
from recem.runtime.devices import fast_precision

ROOT = Path(__file__).resolve().parents[1]
TEST_SECONDS = 330
BENCHMARK_SECONDS = 120
BENCHMARKS = (
    "device_busy",
    "graph_step",
    "realigner_epoch",
    "realigner_epoch_sampled",
    "intervention_curve",
    "cem_step",
)
MOST_FAILURES = 10


def version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def describe_machine():
    packages = ", ".join(f"{name} {version(name)}" for name in ("deepspeed", "timm", "numpy"))
    return [
        f"recem {recem.__version__}, Python {platform.python_version()}, {platform.platform()}",
        f"Packages:   {packages}",
        f"Driver:     {devices.describe_driver()}",
        f"Wheel:      {devices.describe_wheel()}",
    ]


def run_python(arguments, seconds, output):
    """The exit status, or None if the time ran out."""
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    try:
        done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, stdout=output, timeout=seconds)
    except subprocess.TimeoutExpired:
        return None
    return done.returncode


def run_tests(options):
    """Whether they passed, and the summary's lines."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "tests.xml")
        arguments = [
            "-m",
            "pytest",
            "tests/unit/concept/training/test_gpu.py",
            "-q",
            "--tb=short",
            f"--junitxml={report}",
            *options,
        ]
        status = run_python(arguments, TEST_SECONDS, sys.stderr)
        if status is None:
            return False, [f"Tests:      stopped after {TEST_SECONDS} s; their progress is above"]
        if not report.exists():
            return False, [f"Tests:      pytest ended with status {status} and no results; its output is above"]
        cases = list(ElementTree.parse(report).iter("testcase"))
    failures = [(case, problem) for case in cases for problem in case if problem.tag in ("failure", "error")]
    skipped = sum(case.find("skipped") is not None for case in cases)
    lines = [f"Tests:      {len(cases) - len(failures) - skipped} passed, {len(failures)} failed, {skipped} skipped"]
    for case, problem in failures[:MOST_FAILURES]:
        reason = problem.get("message", "").partition("\n")[0]
        lines.append(f"  {case.get('name')}: {reason[:200]}")
    return status == 0, lines


def run_benchmarks():
    """Whether they ran to their end, and the summary's lines. A missed speed target is no failure."""
    with tempfile.TemporaryFile("w+") as output:
        status = run_python(["benchmarks/speed.py", *BENCHMARKS, "--device", "cuda"], BENCHMARK_SECONDS, output)
        output.seek(0)
        lines = [f"  {line}" for line in output.read().splitlines()]
    if status != 0:
        lines.append(f"  stopped after {BENCHMARK_SECONDS} s" if status is None else "  crashed; the error is above")
    return status == 0, [
        "Benchmarks: a ratio above 1 favours recem; that of device_busy is a share of the time",
        *lines,
    ]


def check(pytest_options):
    started = time.monotonic()
    lines = describe_machine()
    try:
        device = devices.checked_gpu()
    except UnusableGpu as error:
        return False, [*lines, f"Nothing was run: {str(error).splitlines()[0]}"]
    lines.append(f"GPU:        {torch.cuda.get_device_name(device)}; auto precision is {fast_precision(gpu=True)}")
    tests_passed, test_lines = run_tests(pytest_options)
    benchmarks_ran, benchmark_lines = run_benchmarks()
    lines += [*test_lines, *benchmark_lines, f"Time:       {time.monotonic() - started:.0f} s"]
    return tests_passed and benchmarks_ran, lines


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to pytest.", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    passed, summary = check(parser.parse_known_args()[1])
    print("\n".join(["```", *summary, f"Result:     {'passed' if passed else 'FAILED'}", "```"]))
    sys.exit(0 if passed else 1)
