"""Runs a concept model's trial on a worker, with whatever the user has registered."""

import inspect
import os
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch

from recem.concept.evaluation.registry import METRICS
from recem.concept.interventions.policies import POLICIES
from recem.concept.interventions.realigners import REALIGNERS
from recem.concept.models.registry import MODELS
from recem.concept.registry import Registry, own_entries
from recem.concept.settings import Settings, parse_complete
from recem.concept.training.configuration import training_policy
from recem.concept.training.distributed import DistContext
from recem.concept.training.inputs import Inputs
from recem.concept.training.loop import Epoch
from recem.concept.workload.custom_settings import CustomSettingsCheck, WatchedSettings
from recem.concept.workload.trial import ConceptTrial
from recem.records import Outcome
from recem.search.protocols import TrialContext
from recem.search.trials import TrialSpec
from recem.user_code.fingerprint import UserCode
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


@dataclass(frozen=True)
class CodeKeys:
    """Hashes of the user's code, which key a trial's cached stages."""

    whole: str
    surroundings: str

    @staticmethod
    def of(code: UserCode) -> "CodeKeys":
        return CodeKeys(code.digest, code.digest_without_roots)

    def for_trial(self, settings: Settings) -> str:
        """Return a trial's key. One that trains only built-in parts is untouched by an edit to the user's own."""
        policies = {settings.intervention.policy, training_policy(settings)}
        is_own = settings.model.kind in MODELS.own or settings.realigner.kind in REALIGNERS.own
        return self.whole if is_own or policies & POLICIES.own.keys() else self.surroundings


class ConceptRunner:
    def __init__(self, provenance: Provenance, code_keys: CodeKeys, custom_check: CustomSettingsCheck) -> None:
        self.provenance = provenance
        self.code_keys = code_keys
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
            user_code=self.code_keys.for_trial(settings),
        )
        trial.context.on_report = context.on_report
        trial.context.on_step = context.on_step
        trial.context.copy_images = context.copy_images
        rule = spec.stop_rule

        def stops_after(epoch: Epoch) -> bool:
            if rule is None or epoch.stage != rule.name:
                return False
            step = trial.context.history[-1]["epoch"]
            return dist.run_on_rank0(lambda: rule.stops(step - 1, step, epoch.monitor))

        with closing(trial.steps()) as epochs:
            pruned = any(stops_after(epoch) for epoch in epochs)
        outcome = trial.outcome()
        outcome.facts |= self.provenance.facts()
        if pruned:
            outcome.status = "pruned"
        outcome.refusal = self.custom_check.refusal(list(spec.configuration.active), custom, outcome)
        return outcome
