"""Accuracy, intervention curves and representation scores."""
