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
from recem.store.history import History
from recem.store.manifest import Manifest
from recem.store.store import Store
from recem.store.study_file import MANIFEST


@dataclass(frozen=True)
class Start:
    manifest: Manifest
    resumes: bool
    code_changed: bool
    new_columns: dict[str, str]
    """The columns that the stored trials lack: the settings that an added configuration has brought."""


@dataclass
class ResolvedStudy:
    options: RunOptions
    folder: Folder
    workload: Workload
    _changed_by_record: dict[tuple, list[str]] = field(default_factory=dict)

    def find_store(self) -> Store | None:
        return Store.find(self.folder, type(self.workload.asked))

    def start(self, notify: Notify = lambda text: None) -> Start:
        """Return the stored study with the counts asked for, or a new one. Nothing is written."""
        asked, options = self.workload.asked, self.options
        check_all_storable(asked.model_dump(), "The study")
        store = self.find_store()
        if store is not None and self._is_false_start(store):
            store = None
        code_changed = False
        inputs = [] if store is None else self._changed_inputs(store.history)
        if store is None:
            manifest = Manifest(asked, History(counts=new_counts(asked, options.counts)))
            set_counts(manifest, manifest.counts)
            size_new(manifest, options)
        else:
            if self.folder.name(MANIFEST) in store.damaged:
                notify(f"{self.folder.name(MANIFEST)} is damaged, so the study goes on from its copy.")
            manifest = resumed(store, asked, options, notify)
            size_resumed(store, manifest, options, notify)
            code_changed = check_code(store, self.workload.code, inputs, options.allow_code_change, notify)
        if options.source is not None:
            note_source(manifest, options, self.folder, store is None, self._changed_inputs)
        record_code(manifest, self.workload.code, inputs)
        if options.vary and not manifest.counts.explore + manifest.counts.optimize and not manifest.history.origin:
            raise InputError("--vary has no effect without trials to search on. Add --explore N.")
        wanted = options.counts | ({"optimize": 1} if asked.tune_each and asked.in_file["optimize"] else {})
        if skipped := [f"--{phase}" for phase in idle_phases(asked) if wanted.get(phase)]:
            notify(f"This study has no use for {' or '.join(skipped)}, and skips that phase.")
        stored_columns = (store.manifest if store else manifest).columns
        new_columns = {name: kind for name, kind in manifest.columns.items() if name not in stored_columns}
        return Start(manifest, store is not None, code_changed, new_columns)

    def _changed_inputs(self, history: History) -> list[str]:
        """Return the changed inputs. A large folder takes seconds to go through, so that is done once per record."""
        record = tuple(history.reads.values())
        if record not in self._changed_by_record:
            self._changed_by_record[record] = changed_inputs(history)
        return self._changed_by_record[record]

    def _is_false_start(self, store: Store) -> bool:
        """Tell whether a study stopped before a trial showed its metrics. It loses nothing, and may need others."""
        is_same_kind = store.study.workload == self.workload.asked.workload
        return is_same_kind and not self.workload.declares_metrics and not self.folder.list("trials")

    def known(self, manifest: Manifest) -> list[Configuration]:
        """Return the reference, and then every configuration that no search result decides."""
        plan = Plan(manifest, self.workload)
        compared = list(manifest.study.compare.values())
        listed = compared if manifest.study.tune_each else [{}, *compared]
        explored = [spec.configuration for spec in plan.explore if not spec.trial_id.replicate]
        return [*map(plan.configure, listed), *explored]
