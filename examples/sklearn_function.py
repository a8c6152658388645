"""Which settings of a scikit-learn model matter? Run it with `python examples/sklearn_function.py`."""

from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import recem

X, y = load_digits(return_X_y=True)
X_train, X_held, y_train, y_held = train_test_split(X, y, train_size=600, random_state=0, stratify=y)
X_val, X_test, y_val, y_test = train_test_split(X_held, y_held, test_size=0.5, random_state=0, stratify=y_held)


def train(config, trial):
    model = ExtraTreesClassifier(**config, random_state=trial.seed).fit(X_train, y_train)
    metrics = {"val.accuracy": model.score(X_val, y_val), "val.loss": log_loss(y_val, model.predict_proba(X_val))}
    if trial.final:  # only the confirmation keeps test metrics, so other trials need not compute them
        metrics["test.accuracy"] = model.score(X_test, y_test)
    return metrics


study = recem.Study(
    "trees",
    question="Which settings of extremely randomized trees matter on handwritten digits?",
    train=train,
    space={
        "n_estimators": recem.Log(5, 100),
        "max_depth": recem.Choice(4, 8, None),
        "max_features": recem.Log(0.02, 1.0),
        "criterion": recem.Choice("gini", "entropy"),
    },
    defaults={"n_estimators": 10, "max_depth": 8, "max_features": 0.125, "criterion": "gini"},
    objective="val.accuracy",
    metrics=[recem.Metric("val.loss", margin=0.02, label="cross-entropy")],
)

if __name__ == "__main__":
    recem.run(study)
