"""A user's training function as a kind of workload."""

from recem.function.declaration import FunctionDeclaration
from recem.function.findings import FunctionFindings
from recem.function.workload import FunctionWorkload
from recem.workloads.kind import WorkloadKind

KIND = WorkloadKind(FunctionDeclaration, FunctionWorkload, FunctionFindings)
