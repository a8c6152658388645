"""Study folders filled by the real planner and writer, with a formula standing in for training."""

import numpy as np

from recem import Choice, Log, Study
from recem.records import Outcome
from recem.store.store import Store
from recem.study.plan import Plan
from recem.study.preparation import prepare_study
from recem.study.request import Request
from recem.study.suggestions import Suggestions

SPACE = {"loss.mixup": Log(0.01, 1), "realigner.kind": Choice("none", "mlp"), "realigner.lr": Log(1e-4, 0.1)}
SEARCH = Study("search", space=SPACE, explore=24, optimize=2, confirm=2, seeds=2)


def scored(gain):
    """Every metric is 0.8, plus ``gain(settings, split)``, plus seed noise."""

    def outcome(job):
        found, rng = Outcome(facts={"seconds": 1.0, "threads": 1, "world_size": 1}), np.random.default_rng(job.seed)
        noise = rng.normal(0, 0.001) + np.random.default_rng(list(job.trial_id.encode())).normal(0, 0.001)
        for split in ("val", "test")[: 1 + (job.phase == "confirm")]:
            for name in ("task_accuracy", "concept_accuracy", "intervention_accuracy", "intervention_loss"):
                found.metrics[f"{split}.{name}"] = 0.8 + gain(job.settings, split) + noise
        return found

    return outcome


def fill(out, outcome, study=SEARCH, most=None, **request):
    prepared = prepare_study(study, Request(["recem", "run", study.name], out=str(out), **request), print)
    store = Store(prepared.folder, prepared.study()[0])
    store.save_study()
    rows = store.trials().to_dict("records")
    plan, suggestions = Plan(store.study, prepared.dataset.defaults, rows), Suggestions(store, rows)
    while len(plan.finished) != most and (job := plan.next(suggestions.ask, store.save_study, 1)):
        result = outcome(job)
        row = (
            job.row() | {"seconds": 0.0, "status": result.status, "error": result.error} | result.facts | result.metrics
        )
        store.add(row, result)
        plan.record(row), suggestions.tell(row)
    suggestions.close()
    return store
