"""Runs a concept model's trial on a worker, with whatever the user has registered."""

import inspect
import os
from contextlib import closing
from typing import Any

import torch

from recem.concept.evaluation.registry import METRICS
from recem.concept.interventions.policies import POLICIES
from recem.concept.interventions.realigners import REALIGNERS
from recem.concept.models.registry import MODELS
from recem.concept.registry import Registry, own_entries
from recem.concept.settings import parse_complete
from recem.concept.training.distributed import DistContext
from recem.concept.training.inputs import Inputs
from recem.concept.training.loop import Epoch
from recem.concept.workload.custom_settings import CustomSettingsCheck, WatchedSettings
from recem.concept.workload.trial import ConceptTrial
from recem.records import Outcome
from recem.search.planning.pruning import Ladder
from recem.search.protocols import TrialContext
from recem.search.trials import TrialSpec
from recem.workloads.facts import Provenance

REGISTRIES: list[Registry[Any]] = [MODELS, REALIGNERS, POLICIES, METRICS]


def registered_code() -> dict[str, object]:
    """Return the user's classes and functions that trials may run, by what they are."""
    return {
        **{f"the model {name!r}": model for name, model in MODELS.own.items()},
        **{f"the realigner {name!r}": realigner for name, realigner in REALIGNERS.own.items()},
        **{f"the policy {name!r}": policy for name, policy in POLICIES.own.items()},
        **{f"the metric {name!r}": metric.definition for name, metric in METRICS.own.items()},
    }


def registering_files(script: str | None) -> list[str]:
    """Return the files that ``recem train`` must import to know what the user has registered."""
    definitions = [getattr(entry, "definition", entry) for entry in own_entries()]
    if script and definitions:
        return [script]
    files = [getattr(inspect.getmodule(definition), "__file__", None) for definition in definitions]
    return list(dict.fromkeys(os.path.relpath(file) for file in files if file))


class ConceptRunner:
    def __init__(self, provenance: Provenance, user_code: str, custom_check: CustomSettingsCheck) -> None:
        self.provenance = provenance
        self.user_code = user_code
        self.custom_check = custom_check
        self.registered = [dict(registry.own) for registry in REGISTRIES]

    def run(self, spec: TrialSpec, inputs: Inputs, context: TrialContext) -> Outcome:
        for registry, entries in zip(REGISTRIES, self.registered, strict=True):
            registry.own = dict(entries)
        settings = parse_complete(spec.configuration.values)
        custom = WatchedSettings(settings.custom)
        slot = context.slot
        dist = DistContext(torch.device(slot.device), slot.threads, slot.rank, slot.size)
        trial = ConceptTrial(
            settings=settings.model_copy(update={"custom": custom}),
            seed=spec.seed,
            inputs=inputs,
            dist=dist,
            cache=context.cache,
            final=spec.final,
            user_code=self.user_code,
        )
        trial.context.on_report = context.on_report
        trial.context.on_step = context.on_step
        trial.context.copy_images = context.copy_images
        ladder = Ladder(spec.bars)

        def stops_after(epoch: Epoch) -> bool:
            if epoch.stage == "labels" or spec.bars is None:
                return False
            return dist.run_on_rank0(lambda: ladder.stops_at(epoch.progress, epoch.monitor))

        with closing(trial.steps()) as epochs:
            pruned = any(stops_after(epoch) for epoch in epochs)
        outcome = trial.outcome()
        outcome.facts |= self.provenance.facts()
        outcome.rungs = ladder.monitors
        if pruned:
            outcome.status = "pruned"
        outcome.refusal = self.custom_check.refusal(list(spec.configuration.active), custom, outcome)
        return outcome
