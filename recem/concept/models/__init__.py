"""Concept models. Each encodes features, predicts under corrections, and names its unweighted losses."""
