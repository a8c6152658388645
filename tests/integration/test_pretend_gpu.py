"""The GPU tests, under CUDA's device and autocast rules on a machine without a GPU."""

import re
import shutil
import subprocess
import sys

import gpu_check
import pytest
import torch
from helpers import ROOT

pytestmark = pytest.mark.xdist_group(
    "pretend"
)  # groups start first, so that the long one does not run alone at the end


def run_gpu_tests(folder, *options):
    """In a process of their own, where Ray and Optuna cannot be imported, as on a bare GPU machine."""
    program = "import sys, pytest; sys.modules.update(ray=None, optuna=None); sys.exit(pytest.main())"
    command = [
        sys.executable,
        "-c",
        program,
        "tests/unit/concept/training/test_gpu.py",
        "--pretend-gpu",
        "-q",
        "--tb=short",
        *options,
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_gpu_tests_pass():
    done = run_gpu_tests(ROOT)
    assert done.returncode == 0, done.stdout[-6000:]
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100


@pytest.mark.parametrize(
    ("file", "right", "wrong", "case", "message"),
    [
        ("models/mechanisms.py", "means.to(mixed.dtype)", "means", "recem-frozen-auto", "expected dtype"),
        ("interventions/policies.py", ", device=state.values.device)", ")", "random-frozen-fp32", "same device"),
        ("interventions/realigners.py", "autocast(values.device.type", 'autocast("cpu"', "cells", "torch.float16"),
    ],
    ids=["mixed types", "a stray CPU tensor", "fp16 cells"],
)
def test_the_pretend_device_catches_a_fault(tmp_path, file, right, wrong, case, message):
    for folder in ("recem", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    source = tmp_path / "recem/concept" / file
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    done = run_gpu_tests(tmp_path, "-x", "-k", case)
    assert (done.returncode, message in done.stdout) == (1, True), done.stdout[-3000:]


def test_the_summary_counts_the_tests():
    passed, lines = gpu_check.run_tests(["--pretend-gpu", "-k", "cells or deepspeed"])
    assert (passed, lines) == (True, ["Tests:      2 passed, 0 failed, 8 skipped"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_without_a_gpu_the_check_fails_and_names_the_driver_and_the_wheel():
    done = subprocess.run(
        ["make", "test-gpu", f"GPU_PYTHON={sys.executable}"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert all(words in done.stdout for words in ("Driver:", f"torch {torch.__version__}", "Nothing was run", "FAILED"))
