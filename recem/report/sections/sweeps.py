"""The first and the last lines of the answer on another tool's sweep: how it was read, and how to go on."""

import pandas as pd

from recem.analysis.external.findings import TableFindings
from recem.analysis.external.settings import EMPTY
from recem.analysis.external.table import Trials
from recem.analysis.surrogate.factors import Factor
from recem.config.space import Log, Range, Uniform, Value
from recem.errors import counted, listed
from recem.report.document import ANSWER, MISSING, Document, Table, Text
from recem.report.text.wording import exact_text

_NEXT = "next_trials"


def how_it_was_read(table: Trials) -> str:
    counts, rows = table.counts, table.rows
    text = f"The {table.source.kind} has {counted(counts['trials'], 'trial')}"
    if counts["rows"] != counts["trials"]:
        text += f" in {counted(counts['rows'], 'row')}"
    if table.data_sets is not None:
        text += f", on {table.data_sets.nunique()} data sets"
    states = {"scored": "with a score", "failed": "failed", "unfinished": "stopped or unfinished, and left out"}
    text += f": {listed([f'{counts[key]:,} {words}' for key, words in states.items() if counts[key]])}."
    if rows.compared_at is not None:
        text += f" Too few ran to the end, so all are compared at {rows.progress or 'step'} {rows.compared_at:g}."
    elif rows.progress or len(rows.curves):
        text += f" Each is taken at its last {rows.progress or 'step'}."
    if rows.left_out:
        left_out = [f"{counted(count, 'row')} {what}" for what, count in rows.left_out.items()]
        text += f" Left out: {listed(left_out)}."
    return text


def add_next_step(document: Document, findings: TableFindings) -> None:
    step = findings.next_step
    if step is None:
        return
    points = pd.DataFrame([findings.as_given(point) for point in step.points], dtype=object).replace(EMPTY, None)
    caption = "What to run next. The trials do not yet say where to look, so these lie farthest from them."
    if step.is_guided:
        caption = "What to run next: the best estimate, and then those most likely to beat it. Use fresh seeds."
    shown = points.map(lambda value: MISSING if pd.isna(value) else exact_text(value))
    space = findings.table.space
    narrowed = [
        f"{name} {_range_text(span)}" for name, span in step.ranges.items() if not _is_whole(span, name, space[name])
    ]
    text = f"To go on, the report's tables/{_NEXT}.csv has {counted(len(points), 'configuration')} to run next."
    if narrowed:
        text += f" A further search can narrow these ranges: {'; '.join(narrowed)}."
    document.add(ANSWER, Table(_NEXT, caption, points, shown))
    document.announce(Text(text))


def _is_whole(span: Uniform | list[Value], name: str, searched: Range) -> bool:
    return span == searched if isinstance(span, Uniform) else span == Factor.of(name, searched).values


def _range_text(span: Uniform | list[Value]) -> str:
    if not isinstance(span, Uniform):
        return " or ".join(map(exact_text, span))
    return f"from {exact_text(span.low)} to {exact_text(span.high)}{' (log)' if isinstance(span, Log) else ''}"
