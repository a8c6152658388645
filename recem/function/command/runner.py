"""Runs a command's trials on one worker, and notes what they read."""

import os
import signal
import time
import uuid
from collections.abc import Mapping
from contextlib import chdir, closing
from dataclasses import dataclass, field
from pathlib import Path

from recem.config.command import filled, placeholders_in, word_for
from recem.config.metrics import Metric, is_on_test, on_test
from recem.config.space import Value
from recem.errors import some
from recem.files.credentials import looks_random, secrets_in
from recem.function.command.log import Log
from recem.function.command.output import OutputReader, Values
from recem.function.command.process import Stream, environment_for, run_command
from recem.function.command.project import Project, below
from recem.function.returns import Misuse, means_of, numbers_in
from recem.function.settings import Setting, taken_columns
from recem.function.trial import EPOCH_COLUMNS, Failed, Trial, outcome_of
from recem.records import FUNCTION_STAGE, Outcome, Report
from recem.search.protocols import TrialContext
from recem.search.resume.inputs import ADVICE
from recem.search.trials import TrialSpec
from recem.user_code.fingerprint import edited
from recem.user_code.reads.places import Surroundings
from recem.user_code.reads.recorder import Recorder
from recem.workloads.facts import Provenance, machine_facts
from recem.workloads.failures import fault_behind_exit

_SITE = Path(__file__).with_name("site")
_COUNTERS = ("seed", "epoch", "step", "global_step")


@dataclass
class CommandRunner:
    words: list[str]
    settings: list[Setting]
    spellings: Mapping[str, Mapping[Value, str]]
    """By column, the word for each value that the study names."""
    objectives: list[Metric]
    named_metrics: list[str]
    texts: list[str]
    """Whatever may be a path in the command."""
    scripts: Mapping[str, str]
    """The hashes that the scripts must keep while the study runs, by label."""
    secrets: list[str]
    project: Project
    provenance: Provenance
    surroundings: Surroundings
    _root: Path | None = None
    _recorder: Recorder | None = None

    def run(self, spec: TrialSpec, inputs: None, context: TrialContext) -> Outcome:
        started = time.monotonic()
        scratch = context.scratch
        context.on_report(Report(FUNCTION_STAGE, log=str(scratch.output)))
        if self._root is None:
            self._root = self.project.root_on_node(spare=scratch.node_folder / uuid.uuid4().hex)
        trial = Trial(spec, context, self.objectives[0])
        trace = scratch.path / "trace"
        with chdir(below(self._root, self.project.working)), closing(Log(scratch.output)) as log:
            if self._recorder is None:
                self._recorder = Recorder(self.surroundings, scratch.path.parent)
                self._recorder.add_texts(self.texts, ())
            words = self.project.relocated(self._words(spec, trial), self._root)
            secrets = [*self.secrets, *filter(looks_random, secrets_in(os.environ))]
            outcome = outcome_of(
                lambda: self._train(words, trial, context, log, trace),
                trial,
                self.objectives,
                taken_columns(self.settings),
                secrets,
            )
            self._recorder.trace.add_notes_of_program(trace)
            outcome.reads = self._recorder.readings()
        # Each trial loads the scripts anew, so an edit takes effect at once, even before the first has ended.
        read = [reading for reading in outcome.reads if not reading.is_written]
        if edits := edited(self.scripts, {reading.label: str(reading.content) for reading in read}):
            outcome.refusal = f"Your code has changed while the study ran: {some(edits)}. {ADVICE}"
        outcome.facts |= machine_facts(context.slot, started) | self.provenance.facts()
        return outcome

    def _words(self, spec: TrialSpec, trial: Trial) -> list[str]:
        texts = {"seed": str(spec.seed)}
        if "folder" in placeholders_in(self.words):
            texts["folder"] = str(trial.folder)
        for setting in self.settings:
            value = spec.configuration.values[setting.column]
            texts[setting.name] = self.spellings[setting.column].get(value, word_for(setting.given(value)))
        return filled(self.words, texts)

    def _train(self, words: list[str], trial: Trial, context: TrialContext, log: Log, trace: Path) -> Values:
        """Run the command, and return the last value of each metric."""
        reports = _Reports(trial)
        skipped = [*_COUNTERS, *(setting.name for setting in self.settings)]
        reader = OutputReader(self.named_metrics, skipped, reports.add)

        def read(stream: Stream, chunk: bytes) -> None:
            context.on_step()
            reader.feed(stream, chunk)

        environment = environment_for(context.slot) | {"RECEM_TRACE": str(trace)}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_SITE), environment.get("PYTHONPATH")]))
        if status := run_command(words, environment, log.add, read):
            lines = log.last_lines("stderr") or log.last_lines()
            raise Failed(_ending(status), lines, fault_behind_exit(status, lines))
        reader.finish()
        if missing := [objective.name for objective in self.objectives if objective.name not in reports.latest]:
            lines = log.last_lines()
            outside_test = " outside the test data" if on_test(missing[0]) in reports.latest else ""
            raise Misuse(
                f"The command printed no {some(missing)}{outside_test}. It needs a line such as {missing[0]}=0.25, "
                "or a JSON object. " + (f"Its last lines were:\n{lines}" if lines else "It printed nothing.")
            )
        return reports.latest


@dataclass
class _Reports:
    """Numbers a command's reports, and keeps the latest value of each metric."""

    trial: Trial
    latest: Values = field(default_factory=dict)
    _step: int | None = None

    def add(self, values: Values) -> None:
        self.latest |= values
        # A line about the test data is no step, or a confirm trial would have more of them than the others.
        if all(map(is_on_test, values)):
            return
        numbers = numbers_in(means_of(values), "The command printed", self.trial.final, EPOCH_COLUMNS)
        self._step = self.trial._first_step(numbers) if self._step is None else self._step + 1
        self.trial._add(self._step, numbers)


def _ending(status: int) -> str:
    if status < 0:
        return f"The command was ended by a signal ({signal.strsignal(-status)})"
    return f"The command exited with status {status}"
