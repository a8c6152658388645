"""Study folders filled by the real driver, in this process, with a formula standing in for training."""

from contextlib import nullcontext, suppress
from types import SimpleNamespace

import numpy as np

from recem import Choice, Log, Study
from recem.api.progress import LineWatcher
from recem.api.workloads import open_store, resolve_study
from recem.concept.settings import parse_complete
from recem.config.options import RunOptions
from recem.errors import StudyFailed
from recem.execution.local import LocalExecutor
from recem.records import Outcome
from recem.search.driver import run_study

WATCHER = LineWatcher()
SPACE = {"loss.mixup": Log(0.01, 1), "realigner.kind": Choice("none", "mlp"), "realigner.lr": Log(1e-4, 0.1)}
SEARCH = Study("search", space=SPACE, explore=24, optimize=2, confirm=2, seeds=2)


def settings_of(spec):
    return parse_complete(spec.configuration.values)


def scored(gain):
    """Every metric is 0.8, plus ``gain(settings, split)``, plus seed noise."""

    def outcome(spec):
        found = Outcome(facts={"seconds": 1.0, "threads": 1, "world_size": 1})
        noise = sum(np.random.default_rng(seed).normal(0, 0.001) for seed in (spec.seed, list(spec.trial_id.encode())))
        for split in ("val", "test") if spec.final else ("val",):
            for name in ("task_accuracy", "concept_accuracy", "intervention_accuracy", "intervention_loss"):
                found.metrics[f"{split}.{name}"] = 0.8 + gain(settings_of(spec), split) + noise
        return found

    return outcome


class Interrupted(Exception):
    pass


def run_scripted(out, outcome, study=SEARCH, most=None, **options):
    """Each trial's outcome comes from a function, and the study is interrupted after ``most`` of them."""
    done = []

    def run(spec, inputs, context):
        if len(done) == most:
            raise Interrupted
        done.append(spec)
        return outcome(spec)

    def settle(study, known, machines):
        decided = {"train.precision": "fp32"} if study.defaults["train.precision"] == "auto" else {}
        return study.replace(fixed=study.fixed | decided, defaults=study.defaults | decided)

    options = RunOptions(["recem", "run", study.name], out=str(out), gpus=0, **options)
    resolved = resolve_study(study, options, print)
    # A formula needs no features, nor a backbone's download.
    vars(resolved.workload).update(runner=lambda _: SimpleNamespace(run=run), inputs=lambda spec: None, settle=settle)
    run_study(resolved, WATCHER, lambda: nullcontext(LocalExecutor(options, WATCHER)))


def fill(out, *arguments, **options):
    with suppress(Interrupted, StudyFailed):
        run_scripted(out, *arguments, **options)
    return open_store(out)
