"""``summary.json``: a report's findings as plain values. Nothing is drawn for it."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from recem.analysis.advice.attribution import changes_of
from recem.analysis.advice.commands import further_command, rerun_command
from recem.analysis.advice.folders import recommended_folders
from recem.analysis.confirmation import tables
from recem.analysis.confirmation.comparison import Confirmation
from recem.analysis.confirmation.recommendation import Recommendation
from recem.analysis.external.findings import TableFindings
from recem.analysis.failures.regions import Failures
from recem.analysis.findings import Findings
from recem.analysis.metrics.measures import Measure
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.config.space import Uniform, to_json
from recem.records import strict_json

SUMMARY_VERSION = 1


def summarize(findings: Findings | TableFindings) -> dict[str, Any]:
    summary: dict[str, Any] = {"format_version": SUMMARY_VERSION}
    if isinstance(findings, TableFindings):
        summary |= _sweep(findings)
    else:
        summary |= _study(findings)
    summary["metrics"] = {
        name: metric_summary(sensitivity, findings.measure(name))
        for name, sensitivity in findings.sensitivities.items()
    }
    summary["health"] = [{"name": check.name, "ok": check.ok, "text": check.text} for check in findings.checks]
    if isinstance(findings, Findings):
        of_workload = findings.workload_summary()
        summary |= of_workload | {"provenance": of_workload.get("provenance", {}) | summary["provenance"]}
        summary["damaged"] = findings.damaged  # last, since damage shows only as files are read
    return strict_json(summary)


def _sweep(findings: TableFindings) -> dict[str, Any]:
    table = findings.table
    step = findings.next_step
    source = {"kind": table.source.kind, **table.counts, "compared_at": table.rows.compared_at}
    summary: dict[str, Any] = {"warnings": findings.warnings, "source": source, "moves_with": table.leaders}
    summary["next_trials"] = [findings.as_given(point) for point in step.points] if step else []
    summary["narrowed_ranges"] = {
        name: to_json(span)
        if isinstance(span, Uniform)
        else {"values": [findings.value_as_given(name, v) for v in span]}
        for name, span in (step.ranges.items() if step else ())
    }
    return summary


def _study(findings: Findings) -> dict[str, Any]:
    study = findings.study
    trials = findings.trials
    planned = findings.store.manifest.planned()
    summary: dict[str, Any] = {
        "study": study.name,
        "objectives": study.objectives,
        "goal": study.goal,
        "budget": study.budget and str(study.budget),
        "require": study.require,
        "state": findings.state,
        "trials": {"planned": planned, "done": Counter(trials["phase"]), "statuses": Counter(trials["status"])},
        "recommendation": None,
        "provenance": {"versions": study.versions, "core_hours": findings.core_hours},
    }
    if len(findings.complete):
        verdicts = findings.confirmation.verdicts if findings.confirmation else []
        summary["claims"] = [asdict(verdict) | {"holds_for": findings.setting} for verdict in verdicts]
        summary["recommendation"] = {
            "label": findings.recommended,
            "confirmed": findings.confirmation is not None,
            "settings": findings.recommended_settings(),
            "command": findings.train_command(),
        }
        if folders := recommended_folders(findings):
            summary["recommendation"]["folders"] = folders
    if findings.recommendation:
        summary["gain"] = _gain(findings, findings.recommendation)
    if origin := findings.history.origin:
        summary["from"] = {"study": origin.location, "kept": len(origin.kept), "left": origin.left}
    if further := further_command(findings):
        summary["further_command"] = further
    if findings.counts_needed:
        summary["next_command"] = rerun_command(study, findings.counts_needed)
    if findings.pareto_front is not None:
        summary["pareto"] = findings.pareto_front.to_dict("records")
    if findings.confirmation:
        summary["confirmation"] = _confirmation(findings, findings.confirmation)
    return summary


def _gain(findings: Findings, recommendation: Recommendation) -> dict[str, Any]:
    """Describe the recommended configuration's gain over the reference. It has no interval if they are the same."""
    gap = recommendation.gaps.get(recommendation.label)
    return {
        "metric": findings.objective.name,
        **{key: getattr(gap, key, None) for key in ("mean", "low", "high", "p_holm")},
        "shown": bool(gap and gap.shown and findings.objective.sign * gap.mean > 0),
        "changes": [asdict(change) for change in changes_of(findings)],
    }


def _confirmation(findings: Findings, confirmation: Confirmation) -> dict[str, Any]:
    names = [measure.name for measure in findings.confirmed_measures]
    scores = tables.scores(findings, confirmation).set_index("configuration")
    breaches = findings.recommendation.breaches if findings.recommendation else {}
    return {
        "round": confirmation.round.number,
        "rounds": len(findings.history.rounds),
        "scores": scores[names].to_dict("index"),
        "reference": confirmation.reference,
        "misses": {label: [str(breach.requirement) for breach in missed] for label, missed in breaches.items()},
        "finalists": {label: expected.model_dump() for label, expected in confirmation.round.expected.items()},
        "differences": tables.differences(findings, confirmation),
    }


def metric_summary(sensitivity: Sensitivity, measure: Measure) -> dict[str, Any]:
    result: dict[str, Any] = {
        "direction": "maximize" if measure.sign > 0 else "minimize",
        "scale": "log" if measure.log else "linear",
        "margin": measure.margin_in_units,
        "relative_margin": measure.margin if measure.relative else None,
    }
    result |= _sensitivity(sensitivity)
    if sensitivity.failures:
        result["failures"] = _failures(sensitivity.failures)
    if sensitivity.working:
        result["working"] = _sensitivity(sensitivity.working)
    return result


def _sensitivity(sensitivity: Sensitivity) -> dict[str, Any]:
    keys = ("verdict", "reason", "noise_share", "noise_deviation", "fit_r2", "fit_ceiling", "configurations", "rows")
    result = {key: getattr(sensitivity, key) for key in keys} | {"variance_shares": sensitivity.shares}
    result["effects"] = {
        name: {
            "size": effect.size,
            "at_most": effect.at_most,
            "best": effect.factor.values[effect.advised],
            "safe_range": effect.safe_range(),
            "edge": effect.edge,
            "edge_verdict": effect.at_edge,
        }
        for name, effect in sensitivity.effects.items()
    }
    if sensitivity.verdict == "ranked":
        result["parameters"] = {name: asdict(index) for name, index in sensitivity.indices.items()}
        result["interactions"] = [{"between": [a, b], "share": share} for a, b, share in sensitivity.pairs]
    if sensitivity.verdict == "inconclusive":
        result["configurations_needed"] = sensitivity.needed
    if sensitivity.seeds_needed:
        result["seeds_needed"] = sensitivity.seeds_needed
    return result


def _failures(failures: Failures) -> dict[str, Any]:
    keys = ("trials", "lost", "collapsed", "left_out", "depends_on_settings")
    works = {factor.name: factor.working_range() for factor in failures.restricted}
    return {key: getattr(failures, key) for key in keys} | {"works": works}
