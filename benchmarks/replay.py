"""Replays whole studies on problems with known answers, and scores the true value of what they recommend.

python benchmarks/replay.py [FOLDER ...] [--only PART ...] [--problems NAME ...] [--trainings N] [--repeats 20]

A folder holds real grids, as for calibration.py. Regret is in percent of the way from the best configuration to the
median one, and ± is its standard error. With --slots, that many trials are under way at once, as on a cluster. With
--curves, the synthetic responses report learning curves, so that tuning stops trials. tuning.py has the peers.
A gain is a share of the most that can be gained over the defaults, whether the search found that or not.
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

import pandas as pd
from grids import Grid
from problems import FLAT, IDLE_SETTINGS, MOSTLY_IDLE, SYNTHETIC, of_grid, with_curves

import recem
from recem.api.workloads import findings_of, resolve_study
from recem.config.options import RunOptions
from recem.function.trial import Trial, outcome_of
from recem.search.driver import run_study
from recem.search.protocols import Slot, TrialContext
from recem.search.trials import TrialResult

OBJECTIVE = "val.value"
SILENT = SimpleNamespace(notify=lambda text: None, progress=lambda summary: None)
TUNE = {"goal": "tune"}
PARTS = {
    "tune": TUNE,
    "understand": {},
    "flat": {},
    "flat_tune": TUNE,
    "idle": {},
    "idle_tune": TUNE,
    "settled": {"until_settled": True},
    "settled_noise": {"until_settled": True},
}
USUAL_TRAININGS = {"tune": 80, "understand": 160}


@dataclass
class Replay:
    """An executor that looks each trial's curve up, and reports it as a training function would."""

    problem: object
    repeat: int
    slots: int

    def prepare(self, needs):
        return None

    def run(self, coordinator, workload):
        coordinator.slots = self.slots
        objective = coordinator.store.study.metric(OBJECTIVE)
        running = deque()
        while True:
            while len(running) < self.slots and (spec := coordinator.ask()):
                running.append(spec)
            if not running:
                return
            spec = running.popleft()
            coordinator.tell(TrialResult(spec, self.outcome(spec, objective)))

    def outcome(self, spec, objective):
        trial = Trial(spec, TrialContext(Slot(), None, lambda report: None), objective)

        def train():
            curve = self.problem.observe(spec.configuration.values, [spec.seed, self.repeat])
            for step, value in enumerate(curve if self.problem.curve else []):
                trial.report(step, val_value=value)
            return {OBJECTIVE: curve[-1]}

        return outcome_of(train, trial, [objective], taken=(), secrets=())


def never_called(config, trial):
    raise AssertionError


def by_recem(problem, trainings, repeat, slots, keywords):
    """Run a study within the steps of so many trainings. Return what it recommends, and some facts about it."""
    objective = recem.Metric(OBJECTIVE, minimize=problem.minimize)
    study = recem.Study(
        "replay",
        train=never_called,
        space=problem.space,
        defaults=problem.defaults,
        objective=objective,
        steps=problem.steps,
    )
    budget = f"{trainings * problem.usual_steps}steps" if problem.curve else f"{trainings}trials"
    with tempfile.TemporaryDirectory() as folder:
        options = RunOptions.from_keywords(keywords | {"out": folder, "seed": repeat, "budget": budget}, [])
        resolved = resolve_study(study, options, SILENT.notify)
        findings = findings_of(run_study(resolved, SILENT, lambda: nullcontext(Replay(problem, repeat, slots))))
        trials = findings.trials
        found = {"trials": len(trials), "stopped": int((trials["status"] == "pruned").sum())}
        if keywords.get("until_settled"):
            found["ranked"] = findings.sensitivity_of(OBJECTIVE).verdict == "ranked"
        if problem.name in MOSTLY_IDLE:
            searched = findings.complete[findings.complete["phase"] != "confirm"]
            found["gain of best trial"] = problem.share_of_gain(searched.loc[searched[OBJECTIVE].idxmax()])
        gap = findings.recommendation.gaps.get(findings.recommended)
        found |= {"changed": gap is not None, "shown": bool(gap and gap.shown)}
        return findings.recommended_settings(), found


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
    if args.curves and problem.noise:
        problem = with_curves(problem)
    trainings = args.trainings or USUAL_TRAININGS[PARTS[part].get("goal", "understand")]
    config, found = by_recem(problem, trainings, repeat, args.slots, PARTS[part])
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
    parser.add_argument("--trainings", type=int, help="The budget. By default 80 to tune, and 160 to understand.")
    parser.add_argument("--curves", action="store_true")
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
