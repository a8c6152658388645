"""Concept models, as one kind of workload. Only ``recem.kinds`` imports this package."""
