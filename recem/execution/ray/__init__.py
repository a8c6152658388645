"""Trials on Ray Tune. Before Ray is connected, import only ``cluster.connection`` and ``cluster.discovery``."""
