"""Data sets, backbones and the feature cache."""
