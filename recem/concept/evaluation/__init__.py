"""Scoring a trained concept model."""
