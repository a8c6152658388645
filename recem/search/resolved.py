"""Everything about a study that can be settled, or refused, before any trial runs."""

from dataclasses import dataclass, field

from recem.config.options import RunOptions
from recem.config.storable import check_all_storable
from recem.errors import InputError, Notify
from recem.files.folder import Folder
from recem.search.budget.accounting import size_new, size_resumed
from recem.search.planning.counts import idle_phases, new_counts, set_counts
from recem.search.planning.plan import Plan
from recem.search.protocols import Workload
from recem.search.resume.edits import check_code, record_code, resumed
from recem.search.resume.inputs import changed_inputs
from recem.search.resume.warm_start import note_source
from recem.search.trials import Configuration
from recem.store.manifest import StudyManifest
from recem.store.store import Store
from recem.store.study_file import MANIFEST


@dataclass(frozen=True)
class Start:
    study: StudyManifest
    resumes: bool
    code_changed: bool


@dataclass
class ResolvedStudy:
    options: RunOptions
    folder: Folder
    workload: Workload
    _inputs: dict[tuple, list[str]] = field(default_factory=dict)

    def start(self, notify: Notify = lambda text: None) -> Start:
        """The stored study with the counts asked for, or a new one. Nothing is written."""
        asked = self.workload.asked
        check_all_storable(asked.model_dump(), "The study")
        if asked.workload == "concept":  # a function's metrics are known only once it has run
            self.options.margins.check_names(asked.columns)
        store = Store.find(self.folder)
        if store is not None and self._is_false_start(store):
            store = None
        code_changed = False
        inputs = [] if store is None else self._changed_inputs(store.study)
        if store is None:
            study = asked.model_copy(deep=True)
            set_counts(study, new_counts(study, self.options.counts))
            size_new(study, self.options)
        else:
            if self.folder.name(MANIFEST) in store.damaged:
                notify(f"{self.folder.name(MANIFEST)} is damaged, so the study goes on from its copy.")
            study = resumed(store, asked, self.options, notify)
            size_resumed(store, study, self.options, notify)
            code_changed = check_code(store, self.workload.code, inputs, self.options.allow_code_change, notify)
        if self.options.source is not None:
            note_source(study, self.options, self.folder, store is None, self._changed_inputs)
        record_code(study, self.workload.code, inputs)
        if self.options.vary and not study.counts.explore + study.counts.optimize and not study.origin:
            raise InputError("--vary has no effect without trials to search on. Add --explore N.")
        wanted = self.options.counts | ({"optimize": 1} if asked.tune_each and asked.counts.optimize else {})
        if skipped := [f"--{phase}" for phase in idle_phases(study) if wanted.get(phase)]:
            notify(f"This study has no use for {' or '.join(skipped)}, and skips that phase.")
        return Start(study, resumes=store is not None, code_changed=code_changed)

    def _changed_inputs(self, study: StudyManifest) -> list[str]:
        """A large folder takes seconds to go through, so that is done once for each record."""
        record = tuple(study.reads.values())
        if record not in self._inputs:
            self._inputs[record] = changed_inputs(study)
        return self._inputs[record]

    def _is_false_start(self, store: Store) -> bool:
        """A function's study that stopped at its first trial has nothing to lose, and may need another objective."""
        is_function = store.study.workload == self.workload.asked.workload == "function"
        return is_function and not self.folder.list("trials")

    def known(self, study: StudyManifest) -> list[Configuration]:
        """The reference first, then every configuration that no search result decides."""
        plan = Plan(study, self.workload, [])
        listed = list(study.compare.values()) if study.tune_each else [{}, *study.compare.values()]
        explored = [spec.configuration for spec in plan.explore if spec.trial_id.endswith("-s0")]
        return [*map(plan.configure, listed), *explored]
