"""Studies of concept models."""
