"""The seam through which a kind of workload plugs into the study system."""

from collections.abc import Callable
from dataclasses import dataclass

from recem.analysis.findings import Findings
from recem.config.options import RunOptions
from recem.config.study import StudySpec
from recem.report.pages.study import KindSections
from recem.search.protocols import Request, Workload
from recem.store.declaration import Declaration


@dataclass(frozen=True)
class WorkloadKind:
    """The parts of a kind of workload. Reports import it without torch, so only ``workload`` may load that."""

    declaration: type[Declaration]
    """The class of its declarations. The default of their ``workload`` field is the kind's name."""
    workload: Callable[[Request], Workload]
    findings: type[Findings] = Findings
    """The class of its findings, which also give the report its labels and its commands."""
    sections: type[KindSections] = KindSections
    default_out: Callable[[StudySpec, RunOptions], str] = lambda study, options: f"runs/{study.name}"
