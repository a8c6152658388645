"""Studies: resolving a declaration, planning its trials, and running them on Ray Tune."""
