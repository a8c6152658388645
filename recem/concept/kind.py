"""Concept models as a kind of workload."""

from recem.concept.analysis.findings import ConceptFindings
from recem.concept.declaration import ConceptDeclaration
from recem.concept.report.sections import ConceptSections
from recem.search.protocols import Request, Workload
from recem.workloads.kind import WorkloadKind


def _workload(request: Request) -> Workload:
    from recem.concept.workload.workload import ConceptWorkload  # it loads torch

    return ConceptWorkload(request)


KIND = WorkloadKind(
    ConceptDeclaration,
    _workload,
    ConceptFindings,
    ConceptSections,
    default_out=lambda study, options: f"runs/{study.name}-{options.dataset or study.dataset}",
)
