"""A user's program as a kind of workload."""

from recem.function.command.declaration import CommandDeclaration
from recem.function.command.findings import CommandFindings
from recem.function.command.workload import CommandWorkload
from recem.workloads.kind import WorkloadKind

KIND = WorkloadKind(CommandDeclaration, CommandWorkload, CommandFindings)
