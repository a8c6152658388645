"""Noise, the surrogate, indices, effects, comparisons and health checks. Imports without torch or Ray."""
