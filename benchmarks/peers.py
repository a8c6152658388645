"""Optuna's samplers on a problem, set up as a competent user would: what recem's tuning is held against."""

from collections import deque

import optuna
from optuna.distributions import IntDistribution

import recem
from recem.search.sampler import distribution

PEERS = ("tpe", "hyperband", "gp")
_SAMPLERS = {
    "random": optuna.samplers.RandomSampler,
    "tpe": optuna.samplers.TPESampler,
    "hyperband": optuna.samplers.TPESampler,
    "gp": optuna.samplers.GPSampler,
}


def search(peer, problem, trainings, repeat, slots):
    """Return the steps spent and the best trial's regret after each trial, until so many trainings are spent.

    The search starts from the defaults, has log scales, and takes a choice among numbers in their order. None of
    these samplers looks at the budget, so the start of a long search is a short one.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.NopPruner()
    if peer == "hyperband":
        pruner = optuna.pruners.HyperbandPruner(max(problem.steps // 9, 1), problem.steps, reduction_factor=3)
    study = optuna.create_study(
        study_name=f"repeat {repeat}",  # Hyperband deals trials to its brackets by this name
        sampler=_SAMPLERS[peer](seed=repeat),
        pruner=pruner,
        direction="minimize" if problem.minimize else "maximize",
    )
    ordered = {name: sorted(span.values) for name, span in problem.space.items() if _is_choice_of_numbers(span)}
    distributions = {name: distribution(span) for name, span in problem.space.items()}
    distributions |= {name: IntDistribution(0, len(values) - 1) for name, values in ordered.items()}

    def config_of(params):
        return params | {name: values[params[name]] for name, values in ordered.items()}

    study.enqueue_trial(problem.defaults | {name: ordered[name].index(problem.defaults[name]) for name in ordered})
    running = deque()
    spent = 0
    trace = []
    while not is_complete(trace, problem, trainings):
        while len(running) < slots:
            running.append(study.ask(distributions))
        trial = running.popleft()
        curve = problem.observe(config_of(trial.params), [trial.number, repeat])
        spent += _train(study, trial, curve, may_stop=peer == "hyperband")
        trace.append((spent, problem.regret(config_of(study.best_params))))
    return trace


def is_complete(trace, problem, trainings):
    """Tell whether a search has spent its steps. Without noise, one that has found the best has nothing left to do."""
    if not trace:
        return False
    spent, regret = trace[-1]
    return spent >= trainings * problem.usual_steps or (regret == 0 and not problem.noise)


def _train(study, trial, curve, may_stop):
    """Tell the study how a trial ends, and return its steps."""
    for step, value in enumerate(curve[:-1] if may_stop else [], start=1):
        trial.report(value, step)
        if trial.should_prune():
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            return step
    study.tell(trial, curve[-1])
    return len(curve)


def regret_within(trace, steps):
    return [regret for spent, regret in trace if spent <= steps][-1]


def _is_choice_of_numbers(span):
    return isinstance(span, recem.Choice) and not any(isinstance(value, str) for value in span.values)
