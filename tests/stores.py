"""Study folders filled by the real driver, in this process, with a formula standing in for training."""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np

from recem import Choice, Log, Study
from recem.errors import StudyFailed
from recem.records import Outcome
from recem.store.store import Store
from recem.study.driver import run_study
from recem.study.local import LocalExecutor
from recem.study.preparation import prepare_study
from recem.study.request import Request

WATCHER = SimpleNamespace(notify=print, progress=lambda summary: None)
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


class Interrupted(Exception):
    pass


class Scripted(LocalExecutor):
    """Takes each trial's outcome from a function, and is interrupted after ``most`` of them."""

    def __init__(self, prepared, outcome, most=None):
        super().__init__(prepared, WATCHER)
        self.outcome, self.left = outcome, most

    def load(self, known):
        stored = Store.find(self.prepared.folder)
        return stored and stored.study.data.backbone  # a formula needs no features, nor a backbone's download

    def train(self, job, may_prune):
        if self.left == 0:
            raise Interrupted
        if self.left:
            self.left -= 1
        return self.outcome(job)


def fill(out, outcome, study=SEARCH, most=None, **request):
    prepared = prepare_study(study, Request(["recem", "run", study.name], out=str(out), gpus=0, **request), print)
    with suppress(Interrupted, StudyFailed):
        run_study(prepared, WATCHER, Scripted(prepared, outcome, most))
    return Store.open(out)
