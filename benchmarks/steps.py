"""The benchmarks that need no Ray, at CUB's size: 512 features, 112 concepts in 28 groups, 200 classes."""

import statistics
import time

import plain
import torch
from torch.utils.flop_counter import FlopCounterMode

from recem import Concepts
from recem.concept.evaluation.curves import trace
from recem.concept.interventions.realigners import build_realigner
from recem.concept.models.base import Batch, Encoding, Progress, Shape
from recem.concept.training.configuration import resolve
from recem.concept.training.distributed import DistContext
from recem.concept.training.engines import ENGINES, Optimization
from recem.concept.training.network import Objective, build_model
from recem.concept.training.realigner_stage import Samples, realigner_task
from recem.runtime.devices import fast_precision

CONCEPTS = Concepts([f"group{k // 4}::{k}" for k in range(112)])
BATCH, TRAIN, TEST = 128, 4796, 5794


def seconds(work, repeats=1):
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / repeats


def race(ours, baseline, rounds=7, repeats=1, clock=None):
    """After a warm-up, the two take turns, so that a busy spell slows both."""
    ours(), baseline()
    clock = clock or (lambda work: seconds(work, repeats))
    pairs = [(clock(ours), clock(baseline)) for _ in range(rounds)]
    ours, baseline = map(statistics.median, zip(*pairs, strict=True))
    return {"ratio": statistics.median(b / a for a, b in pairs), "seconds": ours, "baseline_seconds": baseline}


def make_samples(count, device, **values):
    torch.manual_seed(0)
    settings = resolve({"train.precision": fast_precision(device.type == "cuda"), **values})
    model = build_model(Shape(512, CONCEPTS, 200), settings).to(device)
    features, concepts = torch.randn(count, 512, device=device), (torch.rand(count, 112, device=device) < 0.2).float()
    truth = Batch(concepts, torch.ones_like(concepts), torch.randint(200, (count,), device=device))
    with torch.no_grad():
        probabilities = model.encode(features).probabilities
    return Samples(model, features, probabilities, truth, torch.tensor(CONCEPTS.membership("group"), device=device))


def training_step(kind, device, engine="graph"):
    samples = make_samples(BATCH, device, **{"model.kind": kind})
    dist = DistContext(device)
    options = Optimization("sgd", 1e-4, 4e-6, 0.9)
    engine = ENGINES[engine if device.type == "cuda" else "torch"](Objective(samples.model, None, dist), options, dist)
    progress = Progress(beta=torch.tensor(0.2, device=device))
    return samples, lambda: engine.step(samples.features, samples.truth, progress)


def graph_step(device):
    """A RECEM step as a CUDA graph, against the same step with each kernel launched by itself."""
    if device.type != "cuda":
        return {"ratio": None, "skipped": "it needs a GPU"}
    return race(training_step("recem", device)[1], training_step("recem", device, "torch")[1], repeats=50)


def cem_step(device):
    samples, ours = training_step("cem", device)
    theirs = plain.LibraryCem(512, 112, 200).to(device)
    optimizer = torch.optim.SGD(theirs.parameters(), 1e-4, 0.9, weight_decay=4e-6, fused=True)

    def baseline():
        optimizer.zero_grad()
        with plain.autocast(samples.features):
            loss = theirs(samples.features, samples.truth.concepts, samples.truth.labels)
        loss.backward()
        optimizer.step()

    return race(ours, baseline, repeats=20)


def recem_peak(device):
    samples, step = training_step("recem", device)
    with FlopCounterMode(display=False) as counter:
        step()
    step()  # on a GPU, this one is recorded
    dtype = torch.bfloat16 if samples.model.settings.train.precision == "bf16" else torch.float32
    products = []
    for side in (512, 1024, 2048) if device.type == "cpu" else (4096, 8192):
        square = torch.randn(side, side, device=device, dtype=dtype)
        products.append((2 * side**3, lambda a=square: a @ a))
        if device.type == "cpu" and torch.backends.mkldnn.is_available():
            products.append(
                (2 * side**3, lambda a=square: torch.ops.mkldnn._linear_pointwise(a, a, None, "none", [], ""))
            )
    rounds = [
        (counter.get_total_flops() / seconds(step, 10), max(flops / seconds(product, 2) for flops, product in products))
        for _ in range(5)
    ]
    ours, best = statistics.median(rate for rate, _ in rounds), max(rate for _, rate in rounds)
    return {"ratio": ours / best, "gflops": ours / 1e9, "best_gflops": best / 1e9}


def realigner_epoch(device, states=0):
    samples = make_samples(TRAIN, device, **{"realigner.states": states, "realigner.batch_size": BATCH})
    settings = samples.model.settings
    task = realigner_task("", build_realigner(112, settings).to(device), samples, samples, settings)
    engine = ENGINES[task.optimization.engine](task.module, task.optimization, DistContext(device))
    theirs = plain.Realigner(112, settings.flat()).to(device)
    optimizer = torch.optim.Adam(theirs.parameters(), settings.realigner.lr, fused=True)

    def baseline():
        for rows in torch.randperm(TRAIN).split(BATCH):
            optimizer.zero_grad()
            given = samples.probabilities[rows], samples.truth.concepts[rows]
            plain.realigner_loss(theirs, *given, samples.membership, samples.model.concept_weights).backward()
            optimizer.step()

    return race(lambda: [engine.step(*batch) for batch in task.batches(0)], baseline, rounds=3)


def realigner_epoch_sampled(device):
    """The default, which is not the same work: gradients come from a sample of each trajectory's states."""
    return realigner_epoch(device, resolve({}).realigner.states)


@torch.no_grad()
def intervention_curve(device):
    samples = make_samples(TEST, device, **{"model.kind": "cem"})
    model, truth = samples.model, samples.truth
    encoded = Encoding(*(part.contiguous() for part in model.encode(samples.features)))  # both start from these
    first = torch.zeros(1, dtype=torch.long, device=device)

    def ours():
        for start in range(0, TEST, size := samples.at_once(model.shape.classes)):
            case = samples.case(rows := slice(start, start + size))
            case.encoding = Encoding(*(part[rows] for part in encoded))
            trace(case, case.answers, model.concept_weights, model.settings.intervention, None, first)

    return race(ours, lambda: plain.curve(model.head, encoded, truth.concepts, truth.labels, samples.membership), 3)
