"""Which of RECEM's loss weights, RandInt's share, β's annealing and the realigner's architecture matter?"""

from recem import Choice, Log, Study, Uniform, run

study = Study(
    "sensitivity",
    question="Which settings matter, what should they be, and how sure is that?",
    space={
        "loss.concept": Log(0.1, 20),
        "loss.mixup": Log(0.01, 1),
        "loss.disentangle": Log(0.01, 0.5),
        "loss.reconstruct": Log(0.1, 5),
        "model.randint": Uniform(0, 0.9),
        "beta.max": Uniform(0, 1),
        "beta.schedule": Choice("linear", "cosine", "sigmoid"),
        "beta.warmup": Uniform(0.1, 0.8),
        "realigner.kind": Choice("mlp", "lstm", "gru"),
        "realigner.layers": Choice(1, 2, 3),
        "realigner.width": Choice(0.5, 1, 2),
        "realigner.input": Choice("original", "previous"),
        "realigner.lr": Log(0.0001, 0.03),
    },
    fixed={"metrics.representation": "never"},  # CAS and OIS would double the cost of a small trial
    objective="val.intervention_accuracy",
    require=["val.task_accuracy >= defaults - 0.01", "val.concept_accuracy >= defaults - 0.01"],
    explore=64,
    optimize=12,
    confirm=3,
    seeds=2,
)

if __name__ == "__main__":
    run(study)
