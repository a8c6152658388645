"""Everything about a study that can be settled, or refused, before Ray starts."""

from dataclasses import dataclass

from recem.data.dataset import Dataset
from recem.definition import Study
from recem.errors import InputError
from recem.records import check_margin
from recem.settings import Settings
from recem.store.description import FORMAT_VERSION, Description
from recem.store.files import Folder
from recem.store.store import Store
from recem.study.continuation import apply_counts, check_same, idle_phases
from recem.study.inheritance import as_first_declared, fixed_values, inherited_defaults
from recem.study.plan import Plan
from recem.study.request import Request
from recem.study.resolution import Basis, Notify, describe
from recem.training.inputs import read_data
from recem.training.trial import check_fits


@dataclass
class Prepared:
    request: Request
    folder: Folder
    dataset: Dataset
    asked: Description

    def study(self) -> tuple[Description, bool]:
        """The stored study extended to the counts asked for, or a new one; and whether it was stored."""
        study, stored = self.asked.model_copy(deep=True), Store.find(self.folder)
        if stored is not None:
            if stored.study.packed:
                raise InputError(f"{self.folder.location} is a packed copy, and takes no trials. Choose another --out.")
            precision = str(stored.study.defaults["train.precision"])
            if study.defaults["train.precision"] == "auto" != precision:  # it was fixed when the study began
                fix_precision(study, precision)
            check_same(stored.study, study, self.folder.location)
            study = stored.study.model_copy(update={"format_version": FORMAT_VERSION, "inherited": study.inherited})
            given = {"margin": self.request.margin, "prune": self.request.prune}
            study = study.model_copy(update={name: value for name, value in given.items() if value is not None})
            study.fixed |= {k: v for k, v in self.asked.fixed.items() if k == "train.checkpoint_seconds"}
        apply_counts(study, self.request.counts, resumed=stored is not None)
        check_margin(study.margin)
        if self.request.vary and not study.counts.explore + study.counts.optimize:
            raise InputError("--vary has no effect without trials to search on. Add --explore N.")
        return study, stored is not None

    def known_settings(self, study: Description) -> list[Settings]:
        """The settings of the defaults, and of every trial that no search result decides. Each is checked."""
        plan = Plan(study, self.dataset.defaults, [])
        known = [plan.settings(point) for point in ({}, *study.compare.values())]
        known += [job.settings for job in plan.explore if job.trial_id.endswith("-s0")]
        for settings in known:
            check_fits(settings, len(self.dataset.splits["train"]), self.request.workers)
        return known


def fix_precision(study: Description, precision: str) -> None:
    study.fixed["train.precision"] = study.defaults["train.precision"] = precision


def prepare_study(study: Study, request: Request, notify: Notify) -> Prepared:
    name, path = request.dataset or study.dataset, request.data or study.data
    folder = Folder(request.out or f"runs/{study.name}-{name}")
    stored = store.study if (store := Store.find(folder)) else None
    fixed, by_model = fixed_values(name, request.preset, {**study.fixed, **request.fixed}, stored)
    dataset = read_data(name, path, fixed)
    for warning in dataset.warnings:
        notify(f"Warning: {warning}")
    basis = Basis(inherited_defaults(dataset.defaults, stored), fixed, by_model)
    asked = describe(as_first_declared(study, stored), request, basis, dataset, notify)
    if skipped := [f"--{phase}" for phase in idle_phases(asked) if request.counts.get(phase)]:
        notify(f"This study has no use for {' or '.join(skipped)}, and skips that phase.")
    return Prepared(request, folder, dataset, asked)
