"""A paragraph for a paper's methods section. It says what was run, and not what was planned."""

from collections.abc import Mapping

from recem.analysis.external.findings import TableFindings
from recem.analysis.findings import Findings
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.analysis.surrogate.fit import SmoothFit
from recem.config.metrics import on_test
from recem.config.space import Choice, Log, Range
from recem.errors import counted, listed
from recem.report.text.labels import Labels
from recem.report.text.wording import Scale, exact_text
from recem.version import __version__


def of_study(findings: Findings, labels: Labels) -> str:
    study = findings.study
    objectives = listed([labels[name] for name in study.objectives])
    parts = [
        f"We studied {findings.subject} with recem {study.versions.get('recem', __version__)}, judged by {objectives}."
    ]
    if findings.folds > 1:
        parts.append(
            f"The seeds took turns through {findings.folds} validation folds, which left out the test data. Intervals "
            "allow for the folds' overlapping training samples, by Nadeau and Bengio's correction."
        )
    parts += _search(findings, labels)
    parts += _analysis(findings.sensitivities, findings.objective.name, labels)
    parts += _confirmation(findings, labels)
    counts = findings.trials["status"].value_counts()
    outcomes = {"failed": "failed", "diverged": "diverged", "pruned": "ended early by pruning"}
    if others := [f"{counts[status]:,} {outcome}" for status, outcome in outcomes.items() if status in counts]:
        parts.append(f"Of all {counted(len(findings.trials), 'trial')}, {listed(others)}.")
    if findings.trials_left:
        parts.append(f"The study was unfinished, with {counted(findings.trials_left, 'trial')} to go.")
    return " ".join(parts)


def _search(findings: Findings, labels: Labels) -> list[str]:
    study = findings.study
    trials = findings.trials
    explored = trials[trials["phase"] == "explore"]
    optimized = trials[trials["phase"] == "optimize"]
    if explored.empty and optimized.empty:
        return []
    each = f", separately for each of {listed(list(study.compare))}" if study.tune_each else ""
    parts = [f"We searched {_ranges(study.ranges, labels)}{each}."]
    if study.spaces:
        searched = {label: _ranges(study.ranges_of(label), labels) or "nothing" for label in study.spaces}
        parts = [f"For {label} we searched {ranges}." for label, ranges in searched.items()]
    steps = []
    if len(explored):
        points = counted(explored["config_id"].nunique(), "configuration")
        steps.append(f"{counted(len(explored), 'trial')} of {points} from a scrambled Sobol sequence")
    if len(optimized) and study.tune_each:
        steps.append(f"{counted(len(optimized), 'trial')} that ran the best of those and the defaults on further seeds")
    elif len(optimized):
        steps.append(f"{counted(len(optimized), 'trial')} suggested by Optuna")
    parts.append(f"The search had {listed(steps)}.")
    if findings.history.carried:
        parts.append(f"Of these, {len(findings.history.carried):,} were taken over from an earlier study.")
    if study.until_settled:
        parts.append("Exploring was set to stop once the ranking of the settings was settled.")
    return parts


def _ranges(space: Mapping[str, Range], labels: Labels) -> str:
    def span_text(span: Range) -> str:
        if isinstance(span, Choice):
            return ", ".join(map(exact_text, span.values))
        return f"{span.low:.4g} to {span.high:.4g}" + (", log scale" if isinstance(span, Log) else "")

    return listed([f"{labels[name]} ({span_text(span)})" for name, span in space.items()])


def _analysis(sensitivities: Mapping[str, Sensitivity], name: str, labels: Labels) -> list[str]:
    sensitivity = sensitivities.get(name)
    if sensitivity is None or sensitivity.fit is None:
        return []
    scale = Scale.of(labels, name)
    response = f"the logarithm of {scale.words}" if scale.measure.log else scale.words
    cliff = "" if isinstance(sensitivity.fit, SmoothFit) else ", joined with a model of which runs collapse,"
    fitted = counted(len(sensitivity.fit.unit), "configuration")
    parts = [
        f"A Gaussian-process surrogate{cliff} of {response} was fitted to {fitted} "
        f"(leave-one-out R² {sensitivity.fit.r2:.2f})."
    ]
    if sensitivity.verdict == "ranked":
        parts.append("Sobol indices and their 90% intervals were computed from its posterior draws.")
    elif sensitivity.verdict == "no_effect":
        parts.append(f"It bounded every setting's effect below {scale.margin_text}, with 95% probability.")
    else:
        parts.append("It could not rank the settings.")
    return parts


def _confirmation(findings: Findings, labels: Labels) -> list[str]:
    confirmation = findings.confirmation
    if confirmation is None:
        return ["No configuration was confirmed on fresh seeds."]
    seeds = sorted({len(confirmation.of(label)) for label in confirmation.labels})
    count = counted(seeds[0], "seed") if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]} seeds"
    configurations = counted(len(confirmation.labels), "configuration")
    parts = [f"We trained {configurations} on a shared set of {count} that no search had used."]
    gaps = [gap for gap in confirmation.against_reference(findings.objective.name).values() if gap.low <= gap.high]
    if gaps:
        over = "seeds and samples" if gaps[0].over_samples else "seeds"
        holm = ", and tests were Holm-corrected" if len(gaps) > 1 or len(confirmation.verdicts) > 1 else ""
        parts.append(f"Paired differences in {labels[findings.objective.name]} have 95% intervals over {over}{holm}.")
    if on_test(findings.objective.name) in [measure.name for measure in findings.confirmed_measures]:
        parts.append("Every choice was made on validation data; test scores were only reported.")
    if (rounds := len(findings.history.rounds)) > 1:
        parts.append(f"This was round {confirmation.round.number} of {rounds} such comparisons on the same data.")
    return parts


def of_table(findings: TableFindings, labels: Labels) -> str:
    table = findings.table
    parts = [
        f"We analysed {counted(len(findings.trials), 'trial')} with recem {__version__}, over "
        f"{_ranges(table.space, labels)}."
    ]
    if unfinished := int(table.unfinished.sum()):
        parts.append(f"We left out {counted(unfinished, 'unfinished trial')}.")
    parts += _analysis(findings.sensitivities, next(iter(findings.sensitivities)), labels)
    return " ".join([*parts, "No configuration was confirmed on fresh seeds."])
