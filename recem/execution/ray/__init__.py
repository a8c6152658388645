"""Trials on Ray Tune. Import nothing from here but ``connection`` before Ray is connected."""
