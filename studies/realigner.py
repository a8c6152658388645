"""The realignment paper's 50-trial search and its ablations (Figs. 6-8 and 10), and out-of-fold training.

The base model is trained once per seed, and shared by every realigner.
"""

from recem import Choice, Claim, Log, Study, run

LOSS, ACCURACY = "test.intervention_loss", "test.intervention_accuracy"
AT_RANDOM = {"intervention.policy": "random"}

study = Study(
    "realigner",
    question="Which realigner, trained how, and under which policy?",
    space={
        "realigner.layers": Choice(1, 2, 3),
        "realigner.width": Choice(0.5, 1, 2),
        "realigner.lr": Log(1e-5, 0.1),
        "realigner.weight_decay": Log(1e-6, 5e-5),
    },
    fixed={"model.kind": "cbm_sequential", "metrics.representation": "never"},
    objective="val.loss_area",
    explore=32,
    optimize=18,
    confirm=2,
    seeds=1,
    compare={
        "MLP": {"realigner.kind": "mlp"},
        "MLP, previous": {"realigner.kind": "mlp", "realigner.input": "previous"},
        "LSTM": {"realigner.kind": "lstm"},
        "LSTM, previous": {"realigner.kind": "lstm", "realigner.input": "previous"},
        "static policy": {"intervention.updated": False},
        "random, trained on random": AT_RANDOM,
        "random, trained on UCP": AT_RANDOM | {"realigner.policy": "ucp"},
        "out of fold": {"realigner.fit_on": "folds"},
    },
    show=[LOSS, ACCURACY],
    claims=[
        Claim("An MLP does better than an LSTM (Fig. 6)", "MLP", "LSTM", LOSS),
        Claim("The original input does better than the previous output (Fig. 6)", "MLP", "MLP, previous", LOSS),
        Claim(
            "Training under the test policy helps (Fig. 7)", "random, trained on random", "random, trained on UCP", LOSS
        ),
        Claim("The updated policy beats the static one (Fig. 8)", "MLP", "static policy", ACCURACY),
        Claim("UCP beats random corrections (Fig. 10)", "MLP", "random, trained on random", ACCURACY),
        Claim("Out-of-fold training lowers the concept loss (ours, not the paper's)", "out of fold", "MLP", LOSS),
    ],
)

if __name__ == "__main__":
    run(study)
