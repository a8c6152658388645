"""Runs a function's trials in one process, so that each starts as the first did, and notes what they read."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from recem.config.metrics import Metric
from recem.errors import InputError
from recem.files.credentials import secrets_in
from recem.function.process import isolated, seeded
from recem.function.settings import Setting, own_copy, taken_columns
from recem.function.trial import Trial, outcome_of
from recem.records import FUNCTION_STAGE, Outcome, Report
from recem.search.protocols import TrialContext
from recem.search.trials import TrialSpec
from recem.user_code.reads.places import Surroundings
from recem.user_code.reads.recorder import Recorder
from recem.user_code.state.caches import SEED
from recem.user_code.state.guard import StateGuard, undone_note
from recem.user_code.state.variables import Variables
from recem.workloads.facts import Provenance, machine_facts

TRAIN = "the train function"
_MOST_ITEMS = 200


@dataclass(frozen=True)
class _ProcessWatch:
    """What a process keeps from its first trial on."""

    roots: dict[str, Any]
    guard: StateGuard
    recorder: Recorder
    secrets: list[str]


@dataclass
class FunctionRunner:
    train: Callable[[dict[str, Any], Trial], Any]
    settings: list[Setting]
    objectives: list[Metric]
    provenance: Provenance
    surroundings: Surroundings
    _watch: _ProcessWatch | None = None

    def run(self, spec: TrialSpec, inputs: None, context: TrialContext) -> Outcome:
        context.on_report(Report(FUNCTION_STAGE))
        try:
            if self._watch is None:
                self._watch = self._start_watching(context)
            outcome = None
            while outcome is None:
                outcome = self._attempt(spec, context, self._watch)
        except InputError as error:
            facts = machine_facts(context.slot, time.monotonic())
            return Outcome("failed", str(error), refusal=str(error), facts=facts)
        return outcome

    def _attempt(self, spec: TrialSpec, context: TrialContext, watch: _ProcessWatch) -> Outcome | None:
        """Run a trial, or return None if it changed a supposed cache. That is dropped for good, and it runs again."""
        started = time.monotonic()
        values = spec.configuration.values
        trial = Trial(spec, context, self.objectives[0])

        def call() -> Any:
            config = {setting.name: own_copy(setting.given(values[setting.column])) for setting in self.settings}
            with watch.recorder.trace.noting():
                return watch.roots[TRAIN](config, trial)

        ended = used_random = False
        try:
            with isolated(context.slot.threads), seeded(spec.seed, context.slot.device) as has_drawn:
                outcome = outcome_of(call, trial, self.objectives, taken_columns(self.settings), watch.secrets)
                ended, used_random = outcome.status != "failed", has_drawn()
            outcome.facts |= machine_facts(context.slot, started) | self.provenance.facts()
        finally:  # also after an interrupt, since a notebook goes on with the same variables
            varied = {setting.name: values[setting.column] for setting in self.settings if len(setting.declared) > 1}
            seconds = time.monotonic() - started
            aftermath = watch.guard.after_trial(varied | {SEED: spec.seed}, seconds, used_random, ended)
        if aftermath.is_tainted:
            context.scratch.remove()
            return None
        outcome.notes = [undone_note(aftermath.undone)] if aftermath.undone else []
        outcome.reads = watch.recorder.readings()
        return outcome

    def _start_watching(self, context: TrialContext) -> _ProcessWatch:
        roots = {TRAIN: self.train}
        declared = {setting.name: setting.declared for setting in self.settings}
        recorder = Recorder(self.surroundings, context.scratch.path.parent)
        # This imports the modules that the function would, and they may read files and draw numbers as they load.
        with seeded(0, context.slot.device), recorder.trace.noting():
            variables = Variables(roots, list(declared.values()), self.surroundings.modules)
        named = list(variables.texts())
        texts = [*(text for _, text in named), *_texts_in(declared)]
        recorder.add_texts(dict.fromkeys(texts), dict.fromkeys(variables.literals()))
        secrets = [*secrets_in(declared), *(secret for name, text in named for secret in secrets_in(text, name))]
        return _ProcessWatch(roots, StateGuard(variables), recorder, secrets)


def _texts_in(value: object) -> list[str]:
    """Return the texts and paths in a setting, at any depth."""
    if isinstance(value, dict):
        return _texts_in(list(value.values()))
    if isinstance(value, list | tuple):
        return [text for inner in value[:_MOST_ITEMS] for text in _texts_in(inner)]
    return [str(value)] if isinstance(value, str | PurePath) else []
