"""What a study, or a table of trials, has found."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from recem.analysis.external.findings import TableFindings
from recem.analysis.findings import Findings
from recem.analysis.sensitivity import tables
from recem.config.space import Point
from recem.errors import InputError
from recem.files.folder import Folder
from recem.kinds import kind_named
from recem.report.document import ANSWER, EFFECTS, FINDINGS, Document, Figure
from recem.report.pages.study import study_report
from recem.report.pages.table import table_report
from recem.store.redaction import RedactedStore

if TYPE_CHECKING:
    import matplotlib.figure


class Results:
    """The findings of ``Study.run``, ``open_study`` or ``analyze``. Each part is computed when it is first read.

    In a notebook it shows itself as the report's answer and findings, with the chief figures.

    Example:
        >>> results = recem.open_study("runs/mine")  # doctest: +SKIP
        >>> results.indices.query("metric == 'val.accuracy'")  # doctest: +SKIP
        >>> results.figures["val_accuracy_effects"].savefig("effects.pdf")  # doctest: +SKIP
    """

    def __init__(
        self, findings: Findings | TableFindings, as_given: Callable[[Point], dict[str, Any]] | None = None
    ) -> None:
        self._findings = findings
        self._as_given = as_given

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The trials table: a row per trial, with its settings and metrics."""
        return self._findings.trials.copy()

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of the report's ``summary.json``."""
        return self._document.summary

    @cached_property
    def recommendation(self) -> dict[str, Any]:
        """The recommended value of every searched or compared setting. Empty if no trial is complete.

        For a table of trials, these are the best values for its first metric, which no trial has confirmed. They
        are given only if that metric's settings could be ranked.
        """
        findings = self._findings
        if isinstance(findings, TableFindings):
            return findings.as_given(findings.recommendation)
        if findings.complete.empty:
            return {}
        study = findings.study
        values = study.values(findings.recommended_point)
        names = [*study.space, *(name for compared in study.compare.values() for name in compared)]
        point = {name: values[name] for name in names}
        if isinstance(findings.store, RedactedStore):  # a program needs the true values
            point = findings.store.redaction.revealed(point)
            study = findings.store.original
        as_given = self._as_given or study.as_given
        return as_given(point)

    @cached_property
    def indices(self) -> pd.DataFrame:
        """Sobol indices with their 90% intervals: a row per metric and setting, where the trials give a ranking."""
        return tables.indices(self._findings.sensitivities)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """Effect curves: a row per metric, setting and value, with the mean, its 90% band and whether it is safe."""
        return tables.effects(self._findings.sensitivities)

    @cached_property
    def epochs(self) -> pd.DataFrame:
        """Learning curves: a row per trial and epoch."""
        return self._details("epochs")

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Intervention curves: a row per trial, split and step. For a training function, its learning curves."""
        has_curves_table = isinstance(self._findings, Findings) and "curves" in self._findings.store.schemas
        return self._details("curves" if has_curves_table else "epochs")

    @cached_property
    def figures(self) -> "dict[str, matplotlib.figure.Figure]":
        """The report's figures, by the names of their files."""
        from recem.report.figures.drawing import draw

        return {block.name: draw(block) for block in self._document.blocks() if isinstance(block, Figure)}

    def write_report(self, out: str | Path | None = None) -> str:
        """Write the report, and return the path of its page.

        Args:
            out: A folder or URI. By default ``report/`` in the study's folder.
        """
        from recem.report.render.writing import write

        if out is not None:
            folder = Folder(out)
            prefix = ""
        elif isinstance(self._findings, Findings):
            folder = self._findings.store.folder
            prefix = "report/"
        else:
            raise InputError("A table's report needs a folder: write_report(out).")
        write(self._document, folder, prefix)
        return folder.name(f"{prefix}index.html")

    def __str__(self) -> str:
        return "\n".join(self._document.headline)

    def __repr__(self) -> str:
        return f"<recem.Results of {len(self.trials)} trials>"

    def _repr_html_(self) -> str:
        from recem.report.render.pictures import svg
        from recem.report.render.writing import render

        document = self._document
        effect_figures = [
            block
            for block in document.sections.get(EFFECTS, [])
            if isinstance(block, Figure) and block.name.endswith("_effects")
        ]
        blocks = [*document.sections[ANSWER], *document.sections.get(FINDINGS, []), *effect_figures[:1]]
        figures = [block for block in blocks if isinstance(block, Figure)]
        files = {figure.files()["SVG"]: svg(figure).encode() for figure in figures}
        return render("notebook.html", document, files, blocks=blocks)

    @cached_property
    def _document(self) -> Document:
        findings = self._findings
        if isinstance(findings, TableFindings):
            return table_report(findings)
        return study_report(findings, kind_named(findings.study.workload).sections)

    def _details(self, table: str) -> pd.DataFrame:
        if isinstance(self._findings, TableFindings):
            return self._findings.curves
        return self._findings.store.details(table, self._findings.trials["trial_id"])
