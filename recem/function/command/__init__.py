"""The workload of a user's program, which runs as it is."""
