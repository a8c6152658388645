"""The workload of concept models: features, a base model, a realigner and their evaluation."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recem.concept.data.folds import Folds
from recem.concept.data.images.features import Extractor, extract
from recem.concept.data.images.row_files import fits
from recem.concept.declaration import ConceptDeclaration
from recem.concept.settings import Settings, parse_complete
from recem.concept.training.configuration import active, resolve
from recem.concept.training.inputs import Inputs, inputs_key, pixels_needed, prepare
from recem.concept.workload.custom_settings import CustomSettingsCheck
from recem.concept.workload.description import describe
from recem.concept.workload.estimate import estimate
from recem.concept.workload.extraction import extract_on
from recem.concept.workload.inheritance import as_first_declared, fixed_values, inherited_defaults, kept_defaults
from recem.concept.workload.length import stretch_of
from recem.concept.workload.runner import CodeKeys, ConceptRunner, registered_code
from recem.concept.workload.space import Basis
from recem.concept.workload.trial import check_fits, read_folds
from recem.config.space import Point, spell
from recem.errors import InputError, some
from recem.search.planning.plan import Plan
from recem.search.protocols import Machines, Needs, Request, Slot, Workload
from recem.search.trials import Configuration, Curve, Stretch, TrialSpec
from recem.store.folds import FOLDED_SPLIT, fold_name
from recem.store.manifest import Manifest
from recem.user_code.fingerprint import UserCode
from recem.workloads.facts import Provenance

_PACKAGES = ("torch", "timm", "deepspeed", "ray", "optuna", "numpy", "pyarrow")


class ConceptWorkload(Workload[ConceptDeclaration]):
    declares_metrics = True

    def __init__(self, request: Request[ConceptDeclaration]) -> None:
        study, options, stored, _, notify = request
        self._options = options
        self._notify = notify
        self._extractor: Extractor = extract
        self._latest: tuple[str, Inputs] | None = None
        study = as_first_declared(study, stored)
        self._left_out = [
            name for name in (*request.study.space, *request.study.fixed) if name not in {**study.space, **study.fixed}
        ]
        name = options.dataset or study.dataset
        fixed, by_model = fixed_values(name, options.preset, {**study.fixed, **options.fixed}, stored)
        self.folds = read_folds(name, options.data or study.data, fixed)
        self.dataset = self.folds.dataset
        for warning in self.dataset.warnings:
            notify(f"Warning: {warning}")
        for note in self.dataset.notes:
            notify(note)
        self.subjects = _held_out_subjects(self.folds)
        self.code = UserCode(registered_code())
        self._packages = sorted({*_PACKAGES, *self.code.libraries()})
        basis = Basis(inherited_defaults(self.dataset.defaults, stored), fixed, by_model)
        self.asked = describe(
            study,
            options,
            basis=basis,
            folds=self.folds,
            stored=stored,
            packages=self._packages,
            notify=notify,
        )
        if stored is not None and stored.defaults["train.precision"] != "auto":
            self.asked = _with_precision(self.asked, str(stored.defaults["train.precision"]))

    def configure(self, study: ConceptDeclaration, point: Point) -> Configuration:
        settings = resolve(study.inherited.under(study.chosen(point)), self.dataset.defaults)
        return Configuration(settings.flat(), active(settings))

    def check(self, known: Sequence[Configuration]) -> Needs:
        for configuration in known:
            check_fits(_settings(configuration), self.folds.split_sizes["train"], self._options.workers)
        if not _finetunes(known):
            return Needs(whole_gpu=False, uses_torch=True)
        backbones = {settings.backbone for settings in map(_settings, known) if settings.backbone.finetune}
        splits = self.folds.of_seed(0).splits
        shapes = [pixels.shape for backbone in backbones for pixels in pixels_needed(splits, backbone).values()]
        # Nodes copy the driver's cache, which holds the decoded images of every fold.
        if all(fits(rows * self.folds.count, row_bytes) for rows, row_bytes in shapes):
            return Needs(whole_gpu=True, uses_torch=True)
        pictures = chain.from_iterable(
            split.inputs for split in self.dataset.splits.values() if isinstance(split.inputs, list)
        )
        return Needs(whole_gpu=True, uses_torch=True, files=[file for file in pictures if isinstance(file, Path)])

    def settle(
        self, study: ConceptDeclaration, known: Sequence[Configuration], machines: Machines
    ) -> ConceptDeclaration:
        """Fix the precision and the backbone's weights, and extract the features."""
        if self._options.workers > 1 and not _finetunes(known):
            self._notify("Workers divide the backbone's work. With frozen features, more than one brings no speed.")
        study = _with_precision(study, machines.fast_precision)
        self._extractor = partial(extract_on, machines)
        reference = _settings(self.configure(study, {}))
        used = {inputs_key(settings): settings for settings in map(_settings, known)}
        backbones = {key: self._prepared(settings).description["backbone"] for key, settings in used.items()}
        data = study.data
        if data.backbone is None:  # a comparison of backbones may never use the defaults' one
            data = data.replace(backbone=backbones.get(inputs_key(reference), next(iter(backbones.values()))))
        hashes: dict[str, set[str]] = {}
        for backbone in filter(None, backbones.values()):
            hashes.setdefault(backbone["name"], set()).add(backbone["weights"])
        for name, stored_hash in data.weights.items():
            if name in hashes and stored_hash not in hashes[name]:
                raise InputError(f"The weights of {name} have changed since this study began. Choose another --out.")
        weights = {name: min(candidates) for name, candidates in hashes.items()} | data.weights
        return study.replace(data=data.replace(backbones=weights))

    def inputs_key(self, spec: TrialSpec) -> str:
        key = self._key(_settings(spec.configuration), spec.seed)
        return f"{key}-{'final' if spec.final else 'search'}"

    def inputs(self, spec: TrialSpec) -> Inputs:
        inputs = self._prepared(_settings(spec.configuration), spec.seed)
        return inputs if spec.final else inputs.for_search()

    def _key(self, settings: Settings, seed: int) -> str:
        return f"{inputs_key(settings)}-{seed % self.folds.count}"

    def _prepared(self, settings: Settings, seed: int = 0) -> Inputs:
        """Return the inputs for these settings, on the seed's fold.

        Only the latest are kept. Executors hold those in use, and the features are cached on disk.
        """
        key = self._key(settings, seed)
        if self._latest is None or self._latest[0] != key:
            self._latest = key, prepare(self.folds.of_seed(seed), settings, self.folds.extractor(self._extractor))
        return self._latest[1]

    def runner(self, manifest: Manifest) -> ConceptRunner:
        study = manifest.study
        chosen = dict.fromkeys(chain(study.fixed, study.space, *study.compare.values()))
        custom_check = CustomSettingsCheck(self.code, chosen)
        provenance = Provenance(manifest.history.code_id, self._packages)
        return ConceptRunner(provenance, CodeKeys.of(self.code), custom_check)

    def stretch(self, study: ConceptDeclaration, active: Mapping[str, Any]) -> Stretch:
        return stretch_of(active, study.metric(study.objectives[0]))

    def curve(self, study: ConceptDeclaration, active: Mapping[str, Any], epochs: pd.DataFrame) -> Curve | None:
        stretch = self.stretch(study, active)
        monitors = epochs["monitor"][epochs["stage"] == stretch.name].to_numpy(float)
        return Curve(str(stretch.name), monitors, stretch.length) if len(monitors) else None

    def notes_on_resuming(self, study: ConceptDeclaration) -> list[str]:
        kept = kept_defaults(study, self.dataset.defaults)
        values = ", ".join(f"{name}={spell(value)}" for name, value in kept.items())
        notes = [f"It keeps the defaults that it began with: {values}. A new --out gets today's."] if kept else []
        if self._left_out:
            notes.append(f"It goes on without {some(self._left_out)}, which its file did not have when it began.")
        return notes

    def final_cost(self, study: ConceptDeclaration) -> float:
        # A confirm trial scores the test splits too, and may add CAS and OIS.
        return 2.5 if study.defaults["metrics.representation"] == "confirm" else 1.3

    def estimate(self, manifest: Manifest, known: Sequence[Configuration], slot: Slot, trials: int) -> dict[str, Any]:
        return estimate(Plan(manifest, self), self.folds.of_seed(0), list(map(_settings, known)), slot, trials)


def _held_out_subjects(folds: Folds) -> dict[str, np.ndarray]:
    """Return the subjects by split. With folds, each has its own, and ``val`` has those of them all."""
    subjects = folds.dataset.held_out_subjects
    if folds.count > 1:
        subjects.pop(FOLDED_SPLIT, None)
    if by_fold := folds.subjects:
        subjects[FOLDED_SPLIT] = np.concatenate(by_fold)
        subjects |= {fold_name(fold): numbers for fold, numbers in enumerate(by_fold)}
    return subjects


def _settings(configuration: Configuration) -> Settings:
    return parse_complete(configuration.values)


def _finetunes(known: Sequence[Configuration]) -> bool:
    return any(configuration.values["backbone.finetune"] for configuration in known)


def _with_precision(study: ConceptDeclaration, precision: str) -> ConceptDeclaration:
    """Decide ``train.precision=auto`` once for a study, so that all its trials can be compared."""
    decided = {"train.precision": precision} if study.defaults["train.precision"] == "auto" else {}
    return study.replace(fixed=study.fixed | decided, defaults=study.defaults | decided)
