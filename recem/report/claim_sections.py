"""The verdicts on a study's claims."""

from collections import Counter
from dataclasses import asdict

import pandas as pd

from recem.analysis.confirmation import Verdict
from recem.analysis.findings import Findings
from recem.analysis.summary import rerun_command
from recem.errors import counted, listed
from recem.report.document import Command, Document, Table, Text
from recem.report.wording import Scale, p_text

_SECTION = "Claims"


def claim_sentences(findings: Findings, verdicts: list[Verdict]) -> list[str]:
    """The tally first."""
    tally = Counter(verdict.verdict for verdict in verdicts)
    counts = listed([f"{tally[word]} {word}" for word in ("supported", "contradicted", "undecided")])
    sentences = [f"Of {counted(len(verdicts), 'claim')}: {counts}. This holds for {findings.setting}."]
    sentences += [f"{v.verdict.title()}: {v.text}." for v in verdicts if v.verdict != "undecided"]
    margins = Counter(Scale(findings.measure(v.metric)).margin_text for v in verdicts if v.below_margin)
    sentences += [f"For {count} of the undecided, any gain is below {margin}." for margin, count in margins.items()]
    return sentences


def add_claims(document: Document, findings: Findings) -> None:
    study = findings.study
    untested = [
        f"{claim['text']} ({claim['metric']})" for claim in study.claims if claim["metric"] not in study.columns
    ]
    if untested:
        document.add(_SECTION, Text(f"No trial has the metric to test these on: {'; '.join(untested)}."))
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
            "Metric": verdict.metric,
            "Difference [95%]": Scale(findings.measure(verdict.metric)).interval(verdict.difference),
            "p after Holm": p_text(verdict.difference.p_holm),
        }
        for verdict in verdicts
    )
    caption = (
        f"The verdicts hold for {findings.setting}. A difference is the favoured configuration's score less the "
        "other's, in points for an accuracy. Undecided does not mean that there is no effect; below the margin means "
        "that the interval rules out a gain that large."
    )
    document.add(_SECTION, Table("claims", caption, data, shown))
    if any(verdict.verdict == "undecided" and not verdict.below_margin for verdict in verdicts):
        text = (
            "More seeds narrow the intervals, as far as the number of test samples allows. Choose their number "
            "once: adding seeds until a verdict appears makes false ones likelier."
        )
        command = rerun_command(study, {"confirm_seeds": 2 * study.counts.confirm_seeds})
        document.add(_SECTION, Text(text), Command(command))
