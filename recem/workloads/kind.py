"""The seam through which a kind of workload plugs into the study system."""

from collections.abc import Callable
from dataclasses import dataclass

from recem.analysis.findings import Findings
from recem.config.options import RunOptions
from recem.config.study import StudySpec
from recem.report.pages.study import OwnSections
from recem.search.protocols import Request, Workload
from recem.store.declaration import Declaration


@dataclass(frozen=True)
class WorkloadKind:
    """It can be imported without torch, since reports need it. Only ``workload`` may load what training needs."""

    declaration: type[Declaration]
    """The default of its ``workload`` field is the kind's name."""
    workload: Callable[[Request], Workload]
    findings: type[Findings] = Findings
    """It also gives the report its labels and its commands."""
    sections: type[OwnSections] = OwnSections
    default_out: Callable[[StudySpec, RunOptions], str] = lambda study, options: f"runs/{study.name}"
