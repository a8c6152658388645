"""The baselines: the papers' methods as a competent user would write them, with stock parts.

They get what recem gets from torch alone: fused optimizers, and bf16 where the processor is fast at it.
"""

import copy

import torch
from torch import nn
from torch.nn import functional as F

from recem.runtime.machine import cpu_precision

CPU_HAS_BF16 = cpu_precision() == "bf16"


def autocast(like):
    enabled = torch.cuda.is_bf16_supported(including_emulation=False) if like.is_cuda else CPU_HAS_BF16
    return torch.autocast(like.device.type, torch.bfloat16, enabled=enabled)


class LibraryCem(nn.Module):
    """pytorch-concepts' CEM, from its own layers. They are faster than its high-level model, which wraps them."""

    def __init__(self, features, concepts, classes, entries=16):
        from torch_concepts import Annotations
        from torch_concepts import nn as layers

        super().__init__()
        names = Annotations(labels=[f"c{k}" for k in range(concepts)], cardinalities=[1] * concepts)
        self.embed = layers.LinearEmbeddingEncoder(features, entries, concepts)
        self.score = layers.LinearEmbeddingToConcept(entries, 1)
        self.predict = layers.MixConceptEmbeddingToConcept(names, entries, classes)

    def forward(self, features, concepts, labels):
        embeddings = self.embed(features)
        logits = self.score(embeddings).flatten(1)
        values = torch.where(torch.rand_like(logits[0]) < 0.25, concepts, logits.sigmoid())
        task = F.cross_entropy(self.predict(values, embeddings), labels)
        return task + 5 * F.binary_cross_entropy_with_logits(logits, concepts)


class Recem(nn.Module):
    def __init__(self, features, concepts, classes, entries=16):
        super().__init__()
        width, self.entries = concepts * entries, entries
        self.embed, self.score, self.head = (
            nn.Linear(features, 2 * width),
            nn.Linear(2 * entries, 1),
            nn.Linear(width, classes),
        )
        self.encoder, self.adversary = nn.Linear(features, width), nn.Linear(width, classes)
        self.decoder = nn.Linear(2 * width, features)

    def encode(self, features):
        pairs = F.leaky_relu(self.embed(features)).view(len(features), -1, 2 * self.entries)
        return self.score(pairs).squeeze(-1), pairs[..., : self.entries], pairs[..., self.entries :]

    def forward(self, features, concepts, labels, weights, config, beta):
        logits, positive, negative = self.encode(features)
        guessed = logits.sigmoid()
        values = torch.where(torch.rand_like(logits[0]) < 0.25, concepts, guessed)
        active = concepts[..., None]
        means = (active * positive).sum(0) / active.sum(0).clamp(min=1)
        aligned = active * (beta * means + (1 - beta) * positive) + (1 - active) * mix(guessed, positive, negative)
        true, irrelevant = mix(concepts, positive, negative).flatten(1), self.encoder(features)
        reversed_ = 2 * irrelevant.detach() - irrelevant
        return (
            F.cross_entropy(self.head(mix(values, positive, negative).flatten(1)), labels)
            + config["loss.concept"] * F.binary_cross_entropy_with_logits(logits, concepts, weights)
            + config["loss.mixup"] * F.cross_entropy(self.head(aligned.flatten(1)), labels)
            + config["loss.disentangle"]
            * (F.cross_entropy(self.adversary(reversed_), labels) + beta * hsic(irrelevant, true))
            + config["loss.reconstruct"] * F.l1_loss(self.decoder(torch.cat([true, irrelevant], 1)), features)
        )


def mix(values, positive, negative):
    return values[..., None] * positive + (1 - values[..., None]) * negative


@torch.autocast("cpu", enabled=False)
def hsic(first, second):
    centring = torch.eye(len(first), device=first.device) - 1 / len(first)
    squares = [torch.cdist(rows, rows).square() for rows in (first.float(), second.float())]
    k, other = (torch.exp(-distances / distances.detach().median()) @ centring for distances in squares)
    return (k * other.T).sum() / (len(first) - 1) ** 2


class Realigner(nn.Module):
    def __init__(self, concepts, config):
        super().__init__()
        width, layers = round(config["realigner.width"] * concepts), config["realigner.layers"]
        self.kind, self.previous = config["realigner.kind"], config["realigner.input"] == "previous"
        if self.kind == "mlp":
            sizes = [concepts] + [width] * (layers - 1)
            blocks = [(nn.Linear(size, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)) for size in sizes]
            self.body = nn.Sequential(*[module for block in blocks for module in block])
        else:
            self.body = {"lstm": nn.LSTM, "gru": nn.GRU}[self.kind](concepts, width, layers)
        self.out = nn.Linear(width, concepts)

    def forward(self, values, memory):
        if self.kind == "mlp":
            with autocast(values):
                return self.out(self.body(values)).float().sigmoid(), None
        hidden, memory = self.body(values[None], memory)
        return self.out(hidden[0]).sigmoid(), memory


def corrections(guessed, concepts, membership, realigner=None):
    """Algorithms 1 and 2 under UCP: the concepts after each correction."""
    used, values, memory = guessed.new_zeros(len(guessed), len(membership)), guessed, None
    for _ in membership:
        scores = (1 / ((values.detach() - 0.5).abs() + 1e-8)) @ membership.T / membership.sum(1)
        used = used.scatter(1, scores.masked_fill(used > 0, -1).argmax(1, keepdim=True), 1)
        corrected = (used @ membership) > 0
        values = torch.where(corrected, concepts, values.detach() if realigner and realigner.previous else guessed)
        if realigner:
            realigned, memory = realigner(values, memory)
            values = torch.where(corrected, concepts, realigned)
        yield values


def realigner_loss(realigner, guessed, concepts, membership, weights):
    states = corrections(guessed, concepts, membership, realigner)
    return sum(F.binary_cross_entropy(values, concepts, weights) for values in states) / len(membership)


@torch.no_grad()
def curve(head, encoded, concepts, labels, membership, realigner=None):
    """Accuracy and concept loss after each step, with one pass through the label predictor for each."""
    totals = 0
    for rows in torch.arange(len(labels)).split(512):
        logits, positive, negative = (part[rows] for part in encoded)
        guessed, truth, steps = logits.sigmoid(), concepts[rows], []
        for values in [guessed, *corrections(guessed, truth, membership, realigner)]:
            right = head(mix(values, positive, negative).flatten(1)).argmax(1) == labels[rows]
            steps.append(torch.stack([right.sum(), F.binary_cross_entropy(values, truth) * len(rows)]))
        totals = totals + torch.stack(steps)
    return totals / len(labels)


def fit(model, loss, monitor, samples, batch, epochs, optimizer):
    best = None
    for epoch in range(epochs):
        model.train()
        for rows in torch.randperm(samples).split(batch):
            optimizer.zero_grad()
            loss(rows, epoch / epochs).backward()
            optimizer.step()
        with torch.no_grad():
            model.eval()
            score = monitor()
        if best is None or score < best[0]:
            best = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    return model


def train_base(config, data):
    (features, concepts, labels), (val_features, val_concepts, val_labels) = data["train"], data["val"]
    model = Recem(features.shape[1], concepts.shape[1], int(labels.max()) + 1)

    def loss(rows, progress):
        beta = config["beta.max"] * min(progress / config["beta.warmup"], 1)
        with autocast(features):
            return model(features[rows], concepts[rows], labels[rows], data["weights"], config, beta)

    def monitor():
        logits, positive, negative = model.encode(val_features)
        task = F.cross_entropy(model.head(mix(logits.sigmoid(), positive, negative).flatten(1)), val_labels)
        return task + F.binary_cross_entropy_with_logits(logits, val_concepts)

    optimizer = torch.optim.AdamW(model.parameters(), 0.001, fused=True)
    fit(model, loss, monitor, len(labels), 128, config["train.epochs"], optimizer)
    with torch.no_grad():
        return model.head, model.encode(features)[0].sigmoid(), model.encode(val_features)


def trainable(config, data, base=None):
    """A stock Ray Tune function. With ``base``, the base model's predictions were computed beforehand."""
    head, guessed, encoded = base or train_base(config, data)
    (_, concepts, _), (_, val_concepts, val_labels) = data["train"], data["val"]
    realigner, shared = Realigner(concepts.shape[1], config), (data["membership"], data["weights"])
    fit(
        realigner,
        lambda rows, _: realigner_loss(realigner, guessed[rows], concepts[rows], *shared),
        lambda: realigner_loss(realigner, encoded[0].sigmoid(), val_concepts, *shared),
        len(concepts),
        64,
        config["realigner.epochs"],
        torch.optim.Adam(realigner.parameters(), config["realigner.lr"], fused=True),
    )
    curves = [curve(head, encoded, val_concepts, val_labels, data["membership"], r) for r in (None, realigner)]
    return {"score": float(curves[1][:, 0].mean())}
