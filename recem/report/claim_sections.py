"""The verdicts on a study's claims."""

import shlex
from collections import Counter
from dataclasses import asdict

import pandas as pd

from recem.analysis.confirmation import Verdict
from recem.report.document import Command, Document, Table, Text
from recem.report.wording import Scale, counted, listed, p_text
from recem.store.description import Description

_SECTION = "Claims"


def claim_sentences(verdicts: list[Verdict], setting: str, margin: float) -> list[str]:
    """The tally first."""
    tally = Counter(verdict.verdict for verdict in verdicts)
    counts = listed([f"{tally[word]} {word}" for word in ("supported", "contradicted", "undecided")])
    sentences = [f"Of {counted(len(verdicts), 'claim')}: {counts}. This holds for {setting}."]
    sentences += [f"{v.verdict.title()}: {v.text}." for v in verdicts if v.verdict != "undecided"]
    if small := [Scale.of(verdict.metric) for verdict in verdicts if verdict.below_margin]:
        sentences.append(f"For {len(small)} of the undecided, any gain is below {small[0].amount(margin)}.")
    return sentences


def add_claims(document: Document, verdicts: list[Verdict], study: Description, setting: str) -> None:
    document.summary["claims"] = [asdict(verdict) | {"holds_for": setting} for verdict in verdicts]
    if untested := [claim["text"] for claim in study.claims if claim["metric"] not in study.columns]:
        document.add(_SECTION, Text(f"This data set has no split to test these on: {'; '.join(untested)}."))
    if not verdicts:
        return
    data = pd.DataFrame(
        {k: v for k, v in asdict(verdict).items() if k != "difference"} | asdict(verdict.difference)
        for verdict in verdicts
    )
    shown = pd.DataFrame(
        {
            "Claim": verdict.text,
            "Verdict": verdict.verdict + ", below the margin" * verdict.below_margin,
            "Metric": verdict.metric,
            "Difference [95%]": Scale.of(verdict.metric).interval(verdict.difference),
            "p after Holm": p_text(verdict.difference.p_holm),
        }
        for verdict in verdicts
    )
    caption = (
        f"The verdicts hold for {setting}. A difference is the favoured configuration's score less the other's, "
        "in points for an accuracy. Undecided does not mean that there is no effect; below the margin means that "
        "the interval rules out a gain that large."
    )
    document.add(_SECTION, Table("claims", caption, data, shown))
    if any(verdict.verdict == "undecided" and not verdict.below_margin for verdict in verdicts):
        text = (
            "More seeds narrow the intervals, as far as the number of test samples allows. Choose their number "
            "once: adding seeds until a verdict appears makes false ones likelier."
        )
        more = ["--confirm-seeds", str(2 * study.counts.confirm_seeds)]
        document.add(_SECTION, Text(text), Command(shlex.join([*study.command, *more])))
