"""Where the recommended configuration's trained models are."""

from recem.analysis.findings import Findings
from recem.store.scratch import FOLDERS, kept_folders


def recommended_folders(findings: Findings) -> list[str]:
    """Return the folders that its confirm trials have filled, in the order of their seeds."""
    if findings.confirmation is None:
        return []
    study_folder = findings.store.folder
    kept = kept_folders(study_folder)
    trials = findings.confirmation.complete.sort_values("seed")
    trial_ids = trials.loc[trials["label"] == findings.recommended, "trial_id"]
    return [study_folder.name(f"{FOLDERS}/{trial}") for trial in trial_ids if trial in kept]
