"""Times recem and a baseline in turn, on the same work and threads. A ratio above 1 favours recem.

    python benchmarks/speed.py [NAME ...] [--cub FOLDER] [--device cuda] [--json]

`cem_step` needs the `bench` extra. `recurrent_realigner`, `study` and `realigner_study` need CUB,
by --cub or under $RECEM_TEST_DATA/cub100.
"""

import argparse
import json
import os
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec

import finetuning
import recurrent
import steps
import torch

from recem.concept.training import hardware
from recem.runtime.devices import fast_precision

STEPS = ("cem_step", "graph_step", "recem_peak", "realigner_epoch", "realigner_epoch_sampled", "intervention_curve")
FINETUNING = ("image_feed", "last_block", "device_busy")
STUDIES = ("study", "realigner_study", "scaling")
NAMES = STEPS + FINETUNING + ("recurrent_realigner",) + STUDIES


def targets(device):
    fast = fast_precision(device.type == "cuda") == "bf16"
    of_steps = {"cem_step": 4 if fast else 2, "recem_peak": 0.45, "intervention_curve": 6}
    of_finetuning = {"image_feed": 20, "last_block": 3.5, "device_busy": 0.8}
    return of_steps | of_finetuning | {"realigner_study": 6, "scaling": 1.8}


def measure(name, options):
    if name == "cem_step" and not find_spec("torch_concepts"):
        return {"ratio": None, "skipped": "pytorch-concepts is not installed"}
    if name in STEPS:
        with hardware.tuned(options.threads):
            return getattr(steps, name)(options.device)
    if name in FINETUNING:
        with hardware.tuned(options.threads):
            return getattr(finetuning, name)(options)
    if name != "scaling" and not options.cub:
        return {"ratio": None, "skipped": "no CUB folder was given"}
    if name == "recurrent_realigner":
        with hardware.tuned(options.threads):
            return recurrent.recurrent_realigner(options)
    import whole_studies  # only these need Ray

    return getattr(whole_studies, name)(options)


if __name__ == "__main__":
    data = os.environ.get("RECEM_TEST_DATA")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--cub", default=data and f"{data}/cub100")
    parser.add_argument(
        "--device", type=torch.device, default=torch.device("cpu"), help="of the benchmarks without Ray"
    )
    parser.add_argument("--threads", type=int, default=1, help="of the benchmarks without Ray")
    parser.add_argument(
        "--epochs", type=int, default=2, help="of the base model and the realigner, in the two CUB studies"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is named {unknown.pop()}")
    results = {}
    for name in options.names or NAMES:
        with redirect_stdout(sys.stderr):
            results[name] = measure(name, options) | {"target": targets(options.device).get(name, 3)}
        figures = ", ".join(f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in results[name].items())
        print(f"{name:<25}{figures}", file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps(results))
