"""Replays whole studies on problems with known answers, and scores the true value of what they recommend.

python benchmarks/replay.py [FOLDER ...] [--only PART ...] [--problems NAME ...] [--repeats 20] [--slots 1] [--jobs 2]

A folder holds real grids, as for calibration.py. Regret is in percent of the way from the best configuration to the
median one, and ± is its standard error. With --slots, that many trials are under way at once, as on a cluster.
"""

import argparse
import tempfile
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import optuna
import pandas as pd
from grids import Grid
from optuna.distributions import IntDistribution
from problems import FLAT, IDLE_SETTINGS, MOSTLY_IDLE, SYNTHETIC, of_grid

import recem
from recem.api.workloads import findings_of, resolve_study
from recem.config.options import RunOptions
from recem.records import Outcome
from recem.search.driver import run_study
from recem.search.sampler import distribution
from recem.search.trials import TrialResult

OBJECTIVE = "val.value"
TUNING_TRIALS = 80
SILENT = SimpleNamespace(notify=lambda text: None, progress=lambda summary: None)
PARTS = {
    "tpe": optuna.samplers.TPESampler,
    "gp": optuna.samplers.GPSampler,
    "tune": {"goal": "tune", "budget": f"{TUNING_TRIALS}trials"},
    "understand": {"budget": "160trials"},
    "flat": {"budget": "160trials"},
    "flat_tune": {"goal": "tune", "budget": f"{TUNING_TRIALS}trials"},
    "idle": {"budget": "160trials"},
    "idle_tune": {"goal": "tune", "budget": f"{TUNING_TRIALS}trials"},
    "settled": {"until_settled": True, "budget": "160trials"},
    "settled_noise": {"until_settled": True, "budget": "160trials"},
}


@dataclass
class Replay:
    """An executor that looks each trial's score up."""

    problem: object
    repeat: int
    slots: int

    def prepare(self, needs):
        return None

    def run(self, coordinator, workload):
        coordinator.slots = self.slots
        running = deque()
        while running or not coordinator.exhausted:
            while len(running) < self.slots and (spec := coordinator.ask()):
                running.append(spec)
            spec = running.popleft()
            score = self.problem.observe(spec.configuration.values, [spec.seed, self.repeat])
            coordinator.tell(TrialResult(spec, Outcome(metrics={OBJECTIVE: float(score)})))


def never_called(config, trial):
    raise AssertionError


def by_recem(problem, repeat, slots, keywords):
    objective = recem.Metric(OBJECTIVE, minimize=problem.minimize)
    study = recem.Study(
        "replay", train=never_called, space=problem.space, defaults=problem.defaults, objective=objective
    )
    with tempfile.TemporaryDirectory() as folder:
        resolved = resolve_study(study, RunOptions.from_keywords(keywords | {"out": folder, "seed": repeat}, []), print)
        findings = findings_of(run_study(resolved, SILENT, lambda: nullcontext(Replay(problem, repeat, slots))))
        found = {"trials": len(findings.trials)}
        if keywords.get("until_settled"):
            found["ranked"] = findings.sensitivity_of(OBJECTIVE).verdict == "ranked"
        gap = findings.recommendation.gaps.get(findings.recommended)
        found |= {"changed": gap is not None, "shown": bool(gap and gap.shown)}
        return findings.recommended_settings(), found


def by_optuna(problem, repeat, slots, sampler):
    """Start from the defaults, search a choice among numbers in their order, and take the best trial."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=sampler(seed=repeat), direction="minimize" if problem.minimize else "maximize")
    ordered = {name: sorted(span.values) for name, span in problem.space.items() if is_choice_of_numbers(span)}
    distributions = {name: distribution(span) for name, span in problem.space.items()}
    distributions |= {name: IntDistribution(0, len(values) - 1) for name, values in ordered.items()}

    def config_of(params):
        return params | {name: values[params[name]] for name, values in ordered.items()}

    positions = {name: values.index(problem.defaults[name]) for name, values in ordered.items()}
    study.enqueue_trial(problem.defaults | positions)
    running = deque()
    for number in range(TUNING_TRIALS):
        while len(running) < slots and number + len(running) < TUNING_TRIALS:
            running.append(study.ask(distributions))
        trial = running.popleft()
        study.tell(trial, problem.observe(config_of(trial.params), [number, repeat]))
    return config_of(study.best_params), {"trials": TUNING_TRIALS}


def is_choice_of_numbers(span):
    return isinstance(span, recem.Choice) and not any(isinstance(value, str) for value in span.values)


@cache
def problems(part, folders):
    if part.startswith("flat") or part == "settled_noise":
        return {"flat": FLAT.problem}
    if part.startswith("idle"):
        return {name: synthetic.problem for name, synthetic in MOSTLY_IDLE.items()}
    grids = {grid.path.stem: of_grid(grid) for grid in Grid.all_in(folders)}
    return grids | {name: synthetic.problem for name, synthetic in SYNTHETIC.items()}


def one_study(task):
    part, name, repeat, args = task
    problem = problems(part, tuple(args.folders))[name]
    run = by_recem if isinstance(PARTS[part], dict) else by_optuna
    config, found = run(problem, repeat, args.slots, PARTS[part])
    if name in MOSTLY_IDLE:
        changed = [config[setting] != problem.defaults[setting] for setting in IDLE_SETTINGS]
        found |= {"idle changed": sum(changed) / len(changed), "gain kept": problem.share_of_gain(config)}
    return {"problem": name} | ({} if name == "flat" else {"regret": problem.regret(config)}) | found


def figures(studies):
    groups = pd.DataFrame(studies).groupby("problem", sort=False)
    table = groups.mean()
    if "regret" in table:
        table.insert(1, "±", groups["regret"].sem())
        table.loc["mean"] = table.mean()
        table.loc["mean", "±"] = (table["±"].iloc[:-1] ** 2).sum() ** 0.5 / groups.ngroups
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--problems", nargs="+", help="By default every grid and synthetic response.")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--first", type=int, default=0, help="The number of the first repeat.")
    parser.add_argument("--slots", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    repeats = range(arguments.first, arguments.first + arguments.repeats)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for chosen in arguments.only:
            names = list(problems(chosen, tuple(arguments.folders)))
            names = [name for name in names if name in (arguments.problems or names)] or names
            results = pool.map(one_study, product([chosen], names, repeats, [arguments]))
            print(f"{chosen}\n{figures(results).to_string(float_format='{:.3g}'.format)}\n", flush=True)
