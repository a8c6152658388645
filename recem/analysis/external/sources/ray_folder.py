"""A Ray Tune folder. Only its JSON files are read: Tune's own loader would unpickle the others."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from recem.analysis.external.sources.source import Source, check_count, chosen_study, curves_of, flattened, table_of
from recem.errors import InputError
from recem.files.cells import fold

_OWN_RESULTS = {
    "timestamp", "checkpoint_dir_name", "should_checkpoint", "done", "trial_id", "date", "time_this_iter_s",
    "time_total_s", "pid", "hostname", "node_ip", "config", "time_since_restore", "iterations_since_restore",
    "experiment_tag", "experiment_id", "timesteps_total", "timesteps_since_restore", "episodes_total", "warmup_time",
}  # fmt: skip
"""What Tune adds to each result, beside the iteration."""
_ITERATION = "training_iteration"


def trials_in(folder: Path) -> list[Path]:
    """Return the trials' folders in an experiment's folder, or in a folder of experiments."""
    return sorted(file.parent for pattern in ("*/params.json", "*/*/params.json") for file in folder.glob(pattern))


def of_folder(folder: Path, trials: Sequence[Path], study: str | None, expected: Sequence[str]) -> Source:
    experiments = defaultdict(list)
    for trial in trials:
        experiments[trial.parent.resolve().name].append(trial)
    name = chosen_study(experiments, study, str(folder))
    trials = experiments[name]
    check_count(len(trials), name)
    statuses, tuned = _experiment_state(trials[0].parent)
    wanted = set(map(fold, [*expected, *tuned]))
    runs = []
    points = []
    reported: dict[str, None] = {}
    for row, trial in enumerate(trials, start=1):
        latest: dict[str, Any] = {}
        for result in _results(trial / "result.json"):
            numbers = {key: value for key, value in result.items() if type(value) in (int, float) and key != _ITERATION}
            reported |= dict.fromkeys(numbers)
            curved = [key for key in numbers if fold(key) in wanted or len(numbers) == 1]
            points += [(row, key, result.get(_ITERATION, 0), numbers[key]) for key in curved]
            latest |= result
        has_error = (trial / "error.txt").exists()  # it stays after a retry, so the experiment's own word comes first
        state = statuses.get(trial.name, "ERROR" if has_error else "TERMINATED" if latest else "PENDING")
        runs.append(latest | flattened(_config(trial), "config/", "/") | {"trial_id": trial.name, "trial_state": state})
    objectives = tuned or (list(reported) if len(reported) == 1 else [])
    return Source(table_of(runs, name), "Ray Tune folder", objectives, curves=curves_of(points))


def _config(trial: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((trial / "params.json").read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{trial / 'params.json'} is damaged: {error}.") from None


def _results(file: Path) -> Iterator[dict[str, Any]]:
    with suppress(FileNotFoundError), file.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, AttributeError):  # a trial that was killed may leave half a line
                result = {key: value for key, value in json.loads(line).items() if key not in _OWN_RESULTS}
                yield flattened(result, "", "/")


def _experiment_state(folder: Path) -> tuple[Mapping[str, str], list[str]]:
    """Return each trial's status by the name of its folder, and the metric that was tuned, as far as Tune says."""
    for file in sorted(folder.glob("experiment_state*.json"), reverse=True):
        with suppress(ValueError, LookupError, TypeError):  # it may be half written, and the trials do without it
            state = json.loads(file.read_bytes())
            trials = [json.loads(trial) for trial, _ in state["trial_data"]]
            metric = state["runner_data"].get("_metric")
            return {trial["relative_logdir"]: trial["status"] for trial in trials}, [metric] if metric else []
    return {}, []
