"""What a user declares: the study, its ranges, settings and metrics, and the options of a run."""
