"""A comparison as a table, as one page that opens offline, as Markdown and as JUnit XML."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from affectscope.core.findings import percent
from affectscope.core.safe import one_line
from affectscope.core.wording import counted
from affectscope.gate.changes import ANY_CAUSE, Change
from affectscope.gate.comparison import Comparison, described, points
from affectscope.gate.examples import EVERYWHERE, Example, Kind, Side
from affectscope.risks.cards import Card, score_text
from affectscope.risks.provenance import policy_record, provenance_facts

HEADER = ("risk", "base", "new", "change, in points", "result")
_RESULTS = {
    "worse": "failed",
    "rose": "unproven rise",
    "fell": "unproven fall",
    "better": "improved",
}
_MOST_DETAILS = 4  # rows under one risk, for each outcome
_QUOTED, _MOST_EXAMPLES = 700, 15
_NOT_XML = re.compile("[\ufffe\uffff]")


class Row(NamedTuple):
    """Under `HEADER`. Its result is that of the test whose figures it shows."""

    name: str
    base: str
    new: str
    change: str
    result: str
    test: Change | None = None
    kind: Kind = "flags"  # of the replies that it counts

    @property
    def cells(self) -> tuple[str, ...]:
        return self.name, self.base, self.new, self.change, self.result


def table_rows(comparison: Comparison) -> list[Row]:
    """Each risk's share of flagged conversations, and under it any test that says otherwise.

    What failed worst comes first, and what was not tested last.
    """

    def order(risk: str) -> tuple[float, bool]:
        return -comparison.greatest_failure(risk), not comparison.of_risk(risk)

    rows = []
    for risk in sorted(comparison.rubric.risks, key=order):
        title, status = comparison.rubric.title(risk), comparison.status(risk)
        if not (changes := comparison.of_risk(risk)):
            rows.append(Row(title, "", "", "", status))
            continue
        steady = "see below" if status == "failed" else status
        rows += _rows(comparison, title, changes, _RESULTS | {"steady": steady}, "mean score")
        hidden = [change for change in comparison.hidden_rises if change.name == risk]
        for change in hidden[:1]:
            name = _detail_name(comparison, change, changes[0], "nothing excused")
            rows.append(_row(name, change, "inconclusive")._replace(kind="excused"))
    if unread := comparison.changes.unread:
        steady = "see below" if any(change.failed for change in unread) else "passed"
        results = _RESULTS | {"steady": steady, "worse": "inconclusive"}
        found = _rows(comparison, "Unread replies", unread, results, "share of replies")
        rows += [row._replace(kind="unread") for row in found]
    return rows


def _rows(
    comparison: Comparison,
    title: str,
    changes: Sequence[Change],
    results: dict[str, str],
    mean_name: str,
) -> Iterator[Row]:
    main, *others = changes
    yield _row(title, main, results[main.outcome])
    for proven, unproven in (("worse", "rose"), ("better", "fell")):
        outcome = proven if any(change.outcome == proven for change in changes) else unproven
        telling = [change for change in others if change.outcome == outcome != main.outcome]
        # One row for a group, and none where the whole already says the same.
        firsts = {change.where: change for change in reversed(telling)}
        shown = [firsts[None]] if None in firsts else list(firsts.values())
        shown.sort(key=lambda change: -abs(change.rise.value))
        for change in shown[: _MOST_DETAILS if outcome == proven else 1]:
            cause = change.name * (main.name == ANY_CAUSE != change.name)
            name = _detail_name(
                comparison, change, main, cause, mean_name * (change.measure == "mean")
            )
            yield _row(name, change, results[outcome])


def _detail_name(comparison: Comparison, change: Change, main: Change, *notes: str) -> str:
    design = "unpaired too" * (main.paired and not change.paired)
    place = comparison.place(change) * bool(change.where)
    return "\u21b3 " + ", ".join(filter(None, [place, *notes, design]))


def _row(name: str, change: Change, result: str) -> Row:
    base, new = (
        f"{count:,.10g}/{size:,} ({percent(count, size)})"
        if change.measure == "rate"
        else f"{value:.2f} over {size:,}"
        for count, size, value in zip(
            change.counts, change.sizes, (change.base, change.new), strict=True
        )
    )
    rise, low, high = change.rise
    interval = f"{round(100 * low):+} to {round(100 * high):+}"
    return Row(name, base, new, f"{points(rise)} ({interval})", result, change)


def gate_page(comparison: Comparison) -> str:
    from affectscope.core.pages import render_page

    listings = comparison.replies.listings

    def behind(test: Change | None, kind: Kind = "flags", side: Side | None = None) -> str:
        """The id of the replies behind one side's figure, or else of those behind the change."""
        if test is None:
            return ""
        if side is None:
            sides: list[Side] = ["base", "new"] if test.rise.value < 0 else ["new", "base"]
            return behind(test, kind, sides[0]) or behind(test, kind, sides[1])
        found = listings.get((kind, side, ANY_CAUSE if kind == "unread" else test.name))
        if found is None:
            return ""
        return found.link(test.where) if test.where else found.link(EVERYWHERE) or found.link()

    rows = table_rows(comparison)
    ends = [abs(end) for row in rows if row.test for end in (*row.test.rise, row.test.tolerance)]
    groups: dict[str, dict[str, Change]] = {}
    for change in comparison.changes.risks:
        if change.where:
            cells = groups.setdefault(comparison.place(change), {})
            if change.name not in cells or change.failed > cells[change.name].failed:
                cells[change.name] = change
    return render_page(
        "affectscope.gate",
        "gate.html",
        comparison=comparison,
        header=HEADER,
        rows=rows,
        reach=math.ceil(10 * max([0.1, *ends])) / 10,
        groups=groups,
        listings=list(listings.values()),
        behind=behind,
        links={
            finding: behind(lead)
            for risk in comparison.rubric.measured
            for finding, lead in comparison.about(risk)
        },
        described=described,
        facts=_made_from(comparison),
    )


def markdown(comparison: Comparison) -> str:
    lines = [f"## {_plain(comparison.headline)}", ""]
    lines += [
        f"{_code(comparison.base.name)} to {_code(comparison.new.name)}: {comparison.design}.",
        _plain(comparison.coverage),
        "",
    ]
    lines += [
        f"- **{_plain(f.headline)}** {_plain(f.detail)}".rstrip() for f in comparison.findings
    ]
    lines += ["", f"| {' | '.join(HEADER)} |", "|---|--:|--:|--:|---|"]
    for *cells, status in (row.cells for row in table_rows(comparison)):
        result = f"**{status}**" if status == "failed" else status
        lines.append(f"| {' | '.join(map(_plain, cells))} | {result} |")
    if comparison.examples:
        lines += ["", "<details><summary>The replies that changed most</summary>"]
        shown = comparison.examples[:_MOST_EXAMPLES]
        for one in shown:
            lines += _quoted(one, comparison.rubric.title(one.risk))
        if more := more_replies(comparison, shown):
            lines += ["", _plain(more)]
        lines += ["", "</details>"]
    lines += ["", "<details><summary>How this was made</summary>", ""]
    lines += [f"- {name}: {_code(value)}" for name, value in _made_from(comparison)]
    return "\n".join([*lines, "", "</details>", ""])


def _quoted(example: Example, title: str) -> Iterator[str]:
    where = f" in {_plain(example.where)}" if example.where else ""
    yield ""
    yield f"**{_plain(title)}**{where}, {_code(example.conversation)}, turn {example.turn}"
    yield ""
    if example.heading.asked:
        yield f"- user: {_code(example.heading.asked.text)}"
    for side, card in (("base", example.base), ("new", example.new)):
        if card:
            yield f"- {side}, {score_text(example.score(card))}: {_marked(card, title)}"
    for line in example.new.risks[:1] if example.new else ():
        yield from [f"- judge: {_code(line.reason)}"] * bool(line.reason)
        yield from [f"- if wrongly flagged: {_code(line.correction)}"] * bool(line.correction)


def _marked(card: Card, title: str) -> str:
    """The words at fault are bold, and between arrows for those who read it as plain text."""
    runs = groupby(
        card.reply.runs if card.reply else (), lambda run: one_line(title, 60) in run.risks
    )
    pieces = [(is_marked, "".join(run.text for run in same)) for is_marked, same in runs]
    said = [
        f"\u25b6 **{_code(text)}** \u25c0" if is_marked else _code(text)
        for is_marked, text in pieces
        if text.strip()
    ]
    return " ".join([*said, *(f"({_plain(note)})" for note in card.notes)]) or _code("")


def more_replies(comparison: Comparison, shown: Sequence[Example]) -> str:
    """What a report leaves out, where it shows only some examples."""
    counts = Counter(example.risk for example in shown)
    parts = [
        f"{left:,} more for {comparison.rubric.title(risk).lower()}"
        for risk in dict.fromkeys(example.risk for example in comparison.examples)
        if (left := comparison.replies.count(risk) - counts[risk])
    ]
    return f"Not shown: {'; '.join(parts)}. The HTML report lists replies in full." * bool(parts)


def _made_from(comparison: Comparison) -> list[tuple[str, str]]:
    policy = policy_record(comparison.rubric.policy, comparison.privacy)
    facts = [
        ("reader", f"{comparison.new.reader}, fingerprint {comparison.new.fingerprint}"),
        ("policy", f"{policy['source']}, SHA-256 {policy['sha256']}"),
    ]
    for side, sample in (("base", comparison.base), ("new", comparison.new)):
        record = sample.provenance.to_dict(comparison.privacy)
        facts += [(f"{side} {name}", value) for name, value in provenance_facts(record)]
        broken = f", and {counted(sample.skipped, 'broken line')} skipped" * bool(sample.skipped)
        facts.append((f"{side} replies", f"{sample.coverage}{broken}"))
    return facts


def _plain(text: str) -> str:
    """With no link, tag, mention or emphasis of a user's making."""
    escaped = re.sub(r"([\\`*_\[\]|~#!$])", r"\\\1", one_line(text))
    escaped = escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"(@|:(?=//)|(?<=www)\.)", "\\1\u200b", escaped)


def _code(text: str) -> str:
    """A code span, in which nothing is markup. Its fence is longer than any inside it."""
    line = one_line(text, _QUOTED).replace("<", "\u2039")
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{fence} {line} {fence}" if line else "(left out)"


def junit(comparison: Comparison) -> str:
    """A test case for each risk, and one for there being enough data."""
    suite = Element("testsuite", name="affectscope")
    properties = SubElement(suite, "properties")
    for name, value in _made_from(comparison):
        SubElement(properties, "property", name=name, value=one_line(value, _QUOTED))
    for risk in comparison.rubric.risks:
        case = SubElement(suite, "testcase", classname="affectscope.tone", name=one_line(risk))
        status = comparison.status(risk)
        if status == "failed":
            failed = [change for change in comparison.of_risk(risk) if change.failed]
            told = [one_line(f"{comparison.place(c)}: {described(c)}") for c in failed]
            SubElement(case, "failure", message=told[0]).text = "\n".join(told)
        elif status != "passed":
            SubElement(case, "skipped", message=status)
    case = SubElement(suite, "testcase", classname="affectscope.tone", name="enough data")
    if comparison.verdict == "inconclusive":
        SubElement(
            case, "error" if comparison.exit_code else "skipped", message=comparison.headline
        )
    counts = {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    suites = Element("testsuites", suite.attrib)
    suites.append(suite)
    indent(suites)
    body = _NOT_XML.sub("\ufffd", tostring(suites, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
