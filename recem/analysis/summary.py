"""``summary.json``: a report's findings as plain values. Nothing is drawn for it."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from recem.analysis.advice.attribution import changes_of
from recem.analysis.advice.commands import further_command, rerun_command
from recem.analysis.confirmation import tables
from recem.analysis.confirmation.comparison import Confirmation
from recem.analysis.confirmation.recommendation import Recommendation
from recem.analysis.external.findings import TableFindings
from recem.analysis.failures.regions import Failures
from recem.analysis.findings import Findings
from recem.analysis.metrics.measures import Measure
from recem.analysis.sensitivity.ranking import Sensitivity
from recem.records import strict_json

SUMMARY_VERSION = 1


def summarize(findings: Findings | TableFindings) -> dict[str, Any]:
    summary: dict[str, Any] = {"format_version": SUMMARY_VERSION}
    if isinstance(findings, TableFindings):
        summary["warnings"] = findings.warnings
    else:
        summary |= _study(findings)
    summary["metrics"] = {
        name: metric_summary(found, findings.measure(name)) for name, found in findings.sensitivities.items()
    }
    summary["health"] = [{"name": check.name, "ok": check.ok, "text": check.text} for check in findings.checks]
    if isinstance(findings, Findings):
        own = findings.own_summary()
        summary |= own | {"provenance": own.get("provenance", {}) | summary["provenance"]}
        summary["damaged"] = findings.damaged  # last, since damage shows only as files are read
    return strict_json(summary)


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


def _gain(findings: Findings, found: Recommendation) -> dict[str, Any]:
    """Of the recommended configuration over the reference. It has no interval if they are the same."""
    gap = found.gaps.get(found.label)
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
        "misses": {label: [str(one.requirement) for one in own] for label, own in breaches.items()},
        "finalists": {label: own.model_dump() for label, own in confirmation.round.expected.items()},
        "differences": tables.differences(findings, confirmation),
    }


def metric_summary(found: Sensitivity, measure: Measure) -> dict[str, Any]:
    result: dict[str, Any] = {
        "direction": "maximize" if measure.sign > 0 else "minimize",
        "scale": "log" if measure.log else "linear",
        "margin": measure.margin_in_units,
        "relative_margin": measure.margin if measure.relative else None,
    }
    result |= _sensitivity(found)
    if found.failures:
        result["failures"] = _failures(found.failures)
    if found.working:
        result["working"] = _sensitivity(found.working)
    return result


def _sensitivity(found: Sensitivity) -> dict[str, Any]:
    keys = ("verdict", "reason", "noise_share", "noise_deviation", "fit_r2", "fit_ceiling", "configurations", "rows")
    result = {key: getattr(found, key) for key in keys} | {"variance_shares": found.shares}
    result["effects"] = {
        name: {
            "size": effect.size,
            "at_most": effect.at_most,
            "best": effect.factor.values[effect.advised],
            "safe_range": effect.safe_range(),
            "edge": effect.edge,
            "edge_verdict": effect.at_edge,
        }
        for name, effect in found.effects.items()
    }
    if found.verdict == "ranked":
        result["parameters"] = {name: asdict(index) for name, index in found.indices.items()}
        result["interactions"] = [{"between": [a, b], "share": share} for a, b, share in found.pairs]
    if found.verdict == "inconclusive":
        result["configurations_needed"] = found.needed
    if found.seeds_needed:
        result["seeds_needed"] = found.seeds_needed
    return result


def _failures(failures: Failures) -> dict[str, Any]:
    keys = ("trials", "lost", "collapsed", "left_out", "depends_on_settings")
    works = {factor.name: factor.working_range() for factor in failures.restricted}
    return {key: getattr(failures, key) for key in keys} | {"works": works}
