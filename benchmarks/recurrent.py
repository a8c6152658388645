"""How soon a two-layer LSTM realigner gets as good on CUB as Algorithm 2, written plainly, ever does."""

import tempfile
from dataclasses import replace
from pathlib import Path

import plain
import torch
from steps import seconds

from recem.cache.disk import DiskCache
from recem.concept.interventions.realigners import build_realigner
from recem.concept.training.base_stage import train_base
from recem.concept.training.configuration import resolve
from recem.concept.training.distributed import DistContext
from recem.concept.training.engines import TorchEngine
from recem.concept.training.inputs import prepare, read_data
from recem.concept.training.loop import Context, to_end
from recem.concept.training.realigner_stage import Samples, realigner_task

LSTM = {"model.kind": "cem", "realigner.kind": "lstm", "realigner.layers": 2, "train.precision": "fp32"}


class AsPlain(torch.nn.Module):
    """recem's network behind the baseline's interface, so that one function scores both."""

    previous = False

    def __init__(self, realigner):
        super().__init__()
        self.realigner = realigner

    def forward(self, values, memory):
        if memory is None:  # it has seen the uncorrected state by the first correction
            memory = self.realigner(self.uncorrected[:, None])[1]
        logits, memory = self.realigner(values[:, None], memory)
        return logits[:, 0].sigmoid(), memory


def splits_of(dataset, device):
    settings = resolve(LSTM, dataset.defaults)
    dataset = replace(dataset, splits={name: dataset.splits[name] for name in ("train", "val")})
    with tempfile.TemporaryDirectory() as scratch:
        context = Context(0, DistContext(device), DiskCache(Path(scratch)), checkpoint_seconds=1e9)
        base = to_end(train_base(settings, prepare(dataset, settings), context))
        return settings, Samples.of(base, "train"), Samples.of(base, "val")


def loss_of(network, samples, rows=slice(None)):
    given = samples.probabilities[rows], samples.truth.concepts[rows]
    return plain.realigner_loss(network, *given, samples.membership, samples.model.concept_weights)


def baseline_curve(settings, train, val):
    """After each epoch, the seconds of training so far and the validation loss."""
    network = plain.Realigner(train.probabilities.shape[1], settings.flat()).to(train.features.device)
    optimizer = torch.optim.Adam(network.parameters(), settings.realigner.lr, fused=True)

    def epoch():
        for rows in torch.randperm(len(train.features)).split(settings.realigner.batch_size):
            optimizer.zero_grad()
            loss_of(network, train, rows).backward()
            optimizer.step()

    taken = 0.0
    for _ in range(settings.realigner.epochs):
        taken += seconds(epoch)
        with torch.no_grad():
            loss = float(loss_of(network, val))
        yield taken, loss


def our_curve(settings, train, val):
    realigner = build_realigner(train.probabilities.shape[1], settings).to(train.features.device)
    task = realigner_task("", realigner, train, val, settings)
    engine = TorchEngine(task.module, task.optimization, DistContext(train.features.device))
    scored = AsPlain(realigner)
    scored.uncorrected = val.probabilities
    taken = 0.0
    for _ in range(3 * settings.realigner.epochs):
        taken += seconds(lambda: [engine.step(*batch) for batch in task.batches(0)])
        with torch.no_grad():
            loss = float(loss_of(scored.eval(), val))
        yield taken, loss


def recurrent_realigner(options):
    """Neither side's time includes validation, and the baseline's ends at its best epoch."""
    settings, train, val = splits_of(read_data("cub", options.cub, {}), options.device)
    torch.manual_seed(0)
    baseline, target = min(baseline_curve(settings, train, val), key=lambda point: point[1])
    for taken, loss in our_curve(settings, train, val):
        if loss <= target:
            return {"ratio": baseline / taken, "seconds": taken, "baseline_seconds": baseline, "loss": target}
    return {"ratio": 0.0, "baseline_seconds": baseline, "loss": target}
