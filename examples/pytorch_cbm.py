"""A concept bottleneck model with its own training loop. Run it with `python examples/pytorch_cbm.py --prune`."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

import recem

# Each digit's concepts are the segments that a seven-segment display lights for it, one bit each.
SEGMENTS = [0x3F, 0x06, 0x5B, 0x4F, 0x66, 0x6D, 0x7D, 0x07, 0x7F, 0x6F]
SPLITS = {"train": slice(0, 900), "val": slice(900, 1350), "test": slice(1350, None)}


def load(split, device):
    images, labels = load_digits(return_X_y=True)
    images = torch.tensor(images[SPLITS[split]] / 16, dtype=torch.float32)
    labels = torch.tensor(labels[SPLITS[split]])
    concepts = ((torch.tensor(SEGMENTS)[labels, None] >> torch.arange(7)) & 1).float()
    return images.to(device), concepts.to(device), labels.to(device)


@torch.no_grad()
def score(encoder, head, split):
    images, concepts, labels = split
    predicted = encoder(images).sigmoid()
    accuracy = (head(predicted).argmax(1) == labels).float().mean()
    return accuracy, (predicted.round() == concepts).float().mean()


def train(config, trial):
    torch.manual_seed(trial.seed)
    data = {split: load(split, trial.device) for split in SPLITS}
    encoder = nn.Sequential(nn.Linear(64, config["hidden"]), nn.ReLU(), nn.Linear(config["hidden"], 7))
    head = nn.Linear(7, 10)
    model = nn.ModuleList([encoder, head]).to(trial.device)
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    images, concepts, labels = data["train"]
    for epoch in range(config["epochs"]):
        for rows in torch.randperm(len(labels)).split(64):
            logits = encoder(images[rows])
            loss = F.cross_entropy(head(logits.sigmoid()), labels[rows])
            loss = loss + config["concept_weight"] * F.binary_cross_entropy_with_logits(logits, concepts[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        trial.report(epoch, loss=loss, val_accuracy=score(encoder, head, data["val"])[0])

    metrics = {}
    for split in ("val", "test"):  # recem drops the test metrics of all but the confirmation's trials
        metrics[f"{split}.accuracy"], metrics[f"{split}.concept_accuracy"] = score(encoder, head, data[split])
    return metrics


study = recem.Study(
    "cbm",
    question="What do the concepts cost in accuracy?",
    train=train,
    space={"lr": recem.Log(0.001, 0.1), "concept_weight": recem.Log(0.01, 10.0), "hidden": recem.Log(8, 128)},
    defaults={"lr": 0.01, "concept_weight": 1.0, "hidden": 32},
    fixed={"epochs": 12},
    objective="val.accuracy",
    compare={"no concepts": {"concept_weight": 0.0}},
    claims=[recem.Claim("Supervised concepts are more accurate", "defaults", "no concepts", "test.concept_accuracy")],
    explore=32,
    optimize=16,
)

if __name__ == "__main__":
    recem.run(study)
