"""The verdicts on a study's claims."""

from collections import Counter
from dataclasses import asdict

import pandas as pd

from recem.analysis.advice.commands import rerun_command
from recem.analysis.confirmation.comparison import ClaimVerdict
from recem.analysis.findings import Findings
from recem.errors import counted, listed
from recem.report.document import CLAIMS, MISSING, Command, Document, Table, Text
from recem.report.text.labels import Labels
from recem.report.text.wording import GAP_COLUMNS, Scale, p_text, with_unit_column

_MOST_SEEDS = 1000
_MOST_SEEDS_TO_SUGGEST = 100
"""A limit, since one claim that is nearly a tie would otherwise set the cost of deciding all the others."""


def tally(findings: Findings, verdicts: list[ClaimVerdict]) -> str:
    by_verdict = Counter(verdict.verdict for verdict in verdicts)
    counts = listed([f"{by_verdict[word]} {word}" for word in ("supported", "contradicted", "undecided")])
    return f"Of {counted(len(verdicts), 'claim')}: {counts}. This holds for {findings.setting}."


def decided(verdicts: list[ClaimVerdict], labels: Labels) -> list[str]:
    sentences = [
        f"{verdict.verdict.title()}: {verdict.text}." for verdict in verdicts if verdict.verdict != "undecided"
    ]
    margins = Counter(Scale.of(labels, verdict.metric).margin_text for verdict in verdicts if verdict.below_margin)
    for margin, count in margins.items():
        sentences.append(f"For {counted(count, 'undecided claim')}, any gain is below {margin}.")
    return sentences


def add_claims(document: Document, findings: Findings, labels: Labels) -> None:
    study = findings.study
    untested = [
        f"{claim['text']} ({claim['metric']})" for claim in study.claims if claim["metric"] not in findings.columns
    ]
    if untested:
        document.add(CLAIMS, Text(f"No trial has the metric to test these on: {'; '.join(untested)}."))
    verdicts = findings.confirmation.verdicts if findings.confirmation else []
    if not verdicts:
        return
    data = pd.DataFrame(
        {name: value for name, value in asdict(verdict).items() if name != "difference"} | asdict(verdict.difference)
        for verdict in verdicts
    )
    shown = pd.DataFrame(
        {
            "Claim": verdict.text,
            "Verdict": "undecided, below the margin" if verdict.below_margin else verdict.verdict,
            "Score": Scale.of(labels, verdict.metric).heading(),
            "Difference [95% interval]": Scale.of(labels, verdict.metric).interval(verdict.difference),
            "p after Holm": p_text(verdict.difference.p_holm),
            "Seeds to decide": _seeds_text(verdict),
        }
        for verdict in verdicts
    )
    caption = (
        f"The verdicts hold for {findings.setting}. A difference is the favoured configuration's score less the "
        "other's, so for a loss the claim needs a negative one. Undecided does not mean that there is no effect; "
        "below the margin means that the interval rules out a gain that large."
    )
    data = with_unit_column(data, labels, GAP_COLUMNS, "points")
    document.add(CLAIMS, Table("claims", caption, data, shown))
    if hopeless := sum(verdict.sample_too_small for verdict in verdicts):
        text = f"For {counted(hopeless, 'undecided claim')}, the test sample is too small for any number of seeds."
        document.add(CLAIMS, Text(text))
    if needed := seeds_to_suggest([verdict.seeds_needed for verdict in verdicts]):
        text = (
            f"About {max(needed)} seeds in all should decide {counted(len(needed), 'undecided claim')}, if the "
            "differences stay as they are. Choose their number once: adding seeds until a verdict appears makes false "
            "ones likelier."
        )
        document.add(CLAIMS, Text(text), Command("To run them", rerun_command(study, {"confirm_seeds": max(needed)})))


def seeds_to_suggest(needed: list[int | None]) -> list[int]:
    return [seeds for seeds in needed if seeds and seeds <= _MOST_SEEDS_TO_SUGGEST]


def _seeds_text(verdict: ClaimVerdict) -> str:
    if verdict.sample_too_small:
        return "none: too few samples"
    if verdict.seeds_needed is None:
        return MISSING
    return str(verdict.seeds_needed) if verdict.seeds_needed <= _MOST_SEEDS else f"over {_MOST_SEEDS}"
