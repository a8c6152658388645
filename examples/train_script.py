"""A training script that knows nothing of recem: a small network on scikit-learn's digits.

The README has the command that sweeps it.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.001)
parser.add_argument("--width", type=int, default=32)
parser.add_argument("--optimizer", choices=["adam", "sgd"], default="adam")
parser.add_argument("--momentum", type=float, default=0.9)
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--out", type=Path, help="a folder for the trained weights")
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
images = images / 16
train, val, test = np.split(np.random.default_rng(0).permutation(len(labels)), [1100, 1450])
model = MLPClassifier(
    (args.width,), solver=args.optimizer, learning_rate_init=args.lr, momentum=args.momentum, random_state=args.seed
)


def loss_on(rows):
    return log_loss(labels[rows], model.predict_proba(images[rows]))


for epoch in range(args.epochs):
    model.partial_fit(images[train], labels[train], classes=range(10))
    print(f"epoch {epoch + 1}: loss={model.loss_:.5f} val_loss={loss_on(val):.5f}")
print(f"test_loss={loss_on(test):.5f}")
if args.out:
    np.savez(args.out / "weights.npz", *model.coefs_, *model.intercepts_)
