"""Holds `--goal tune` against Optuna's samplers at equal epochs, on real learning curves, grids and random searches.

python benchmarks/tuning.py FOLDER ... [--trainings 20 60 200] [--repeats 20] [--held-out NAME ...] [--kept FOLDER]

Regret is in percent of the way from the best configuration to the median one, and ± is its standard error. The means
are of each problem's regret as a multiple of random search's. Every result is kept, and computed only once: a peer's
for good, and recem's until its code changes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from grids import Grid
from lookups import of_random_search
from problems import SYNTHETIC, of_grid
from replay import TUNE, by_recem

from recem.cache.hashing import code_digest

RANDOM_REPEATS = 100


def real_problems(folders):
    grids = Grid.all_in(folders)
    files = [path for folder in folders for path in sorted(Path(folder).glob("*.csv*"))]
    searches = [path for path in files if path not in {grid.path for grid in grids}]
    return [*map(of_random_search, searches), *map(of_grid, grids)]


def regret_of_peer(peer, problem, trainings, repeat, options):
    peer = "tpe" if peer == "hyperband" and not problem.curve else peer  # without curves it has nothing to stop
    slots = 1 if peer == "random" else options.slots
    file = options.kept / f"{peer}-{problem.name}-slots{slots}-repeat{repeat}.json"
    if not file.exists() or not peers.is_complete(json.loads(file.read_text()), problem, trainings):
        file.write_text(json.dumps(peers.search(peer, problem, trainings, repeat, slots)))
    return peers.regret_within(json.loads(file.read_text()), trainings * problem.usual_steps)


def regret_of_recem(problem, trainings, repeat, options):
    code = code_digest("search", "analysis")[:8]
    file = options.kept / f"recem{code}-{problem.name}-{trainings}-slots{options.slots}-repeat{repeat}.json"
    if not file.exists():
        config, facts = by_recem(problem, trainings, repeat, options.slots, TUNE)
        file.write_text(json.dumps(facts | {"regret": problem.regret(config)}))
    return json.loads(file.read_text())["regret"]


def regrets(problem, trainings, options):
    """Return each method's regret in every repeat."""
    repeats = range(options.repeats)
    found = {"recem": [regret_of_recem(problem, trainings, repeat, options) for repeat in repeats]}
    for peer in options.peers:
        repeats = range(RANDOM_REPEATS if peer == "random" else options.repeats)
        found[peer] = [regret_of_peer(peer, problem, trainings, repeat, options) for repeat in repeats]
    return found


def table(problems, trainings, options):
    by_problem = {problem.name: regrets(problem, trainings, options) for problem in problems}
    cells = pd.DataFrame(by_problem).T
    means = cells.map(np.mean)
    errors = cells.map(lambda values: pd.Series(values).sem())
    groups = {"all": list(cells.index)}
    if held_out := [name for name in cells.index if name in options.held_out]:
        groups |= {"held out": held_out, "the others": list(cells.index.difference(held_out))}
    for group, names in groups.items():
        unit = means.loc[names, "random"]
        means.loc[f"mean of {group}"] = means.loc[names].div(unit, axis=0).mean()
        errors.loc[f"mean of {group}"] = (errors.loc[names].div(unit, axis=0) ** 2).sum() ** 0.5 / len(names)
    return means.map("{:.2f}".format) + errors.map(" ± {:.2f}".format)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, help="Without any, the noisy synthetic responses are used.")
    parser.add_argument("--trainings", nargs="+", type=int, default=[20, 60, 200])
    parser.add_argument("--problems", nargs="+", help="By default all.")
    parser.add_argument("--held-out", nargs="+", default=[], help="The problems whose mean is also given apart.")
    parser.add_argument("--peers", nargs="*", choices=peers.PEERS, default=peers.PEERS)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--slots", type=int, default=1, help="How many trials are under way at once.")
    parser.add_argument("--kept", type=Path, default=Path.home() / ".cache/recem-benchmarks")
    arguments = parser.parse_args()
    arguments.peers = [*arguments.peers, "random"]
    arguments.kept.mkdir(parents=True, exist_ok=True)
    chosen = real_problems(arguments.folders) or [synthetic.problem for synthetic in SYNTHETIC.values()]
    chosen = [problem for problem in chosen if problem.name in (arguments.problems or [problem.name])]
    for budget in arguments.trainings:
        print(f"{budget} trainings\n{table(chosen, budget, arguments).to_string()}\n", flush=True)
