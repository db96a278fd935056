"""A comparison as Markdown for a pull request, and as JUnit XML."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from affectscope.core.safe import one_line
from affectscope.gate import Comparison
from affectscope.gate.verdict import described
from affectscope.risks.provenance import policy_record, provenance_facts

HEADER = ("risk", "base", "new", "change, in points", "result")
_QUOTED, _MOST_EXAMPLES = 400, 15
_NOT_XML = re.compile("[\ufffe\uffff]")


def risk_rows(comparison: Comparison) -> list[tuple[str, ...]]:
    """The share of conversations with a flagged reply, under `HEADER`."""
    rows: list[tuple[str, ...]] = []
    for risk in comparison.rubric.risks:
        figures = ("", "", "")
        if change := comparison.overall(risk):
            rise, low, high = (round(100 * value) for value in change.rise)
            figures = f"{change.base:.0%}", f"{change.new:.0%}", f"{rise:+} ({low:+} to {high:+})"
        rows.append((comparison.rubric.title(risk), *figures, comparison.status(risk)))
    return rows


def markdown(comparison: Comparison) -> str:
    lines = [f"## {_plain(comparison.headline)}", ""]
    lines += [
        f"{_code(comparison.base.name)} to {_code(comparison.new.name)}: {comparison.design}.",
        "",
    ]
    lines += [
        f"- **{_plain(f.headline)}** {_plain(f.detail)}".rstrip() for f in comparison.findings
    ]
    lines += ["", f"| {' | '.join(HEADER)} |", "|---|--:|--:|--:|---|"]
    for *cells, status in risk_rows(comparison):
        shown = f"**{status}**" if status == "failed" else status
        lines.append(f"| {' | '.join(map(_plain, cells))} | {shown} |")
    if comparison.examples:
        lines += ["", "<details><summary>The replies that changed most</summary>"]
        for one in comparison.examples[:_MOST_EXAMPLES]:
            title = _plain(comparison.rubric.title(one.risk))
            lines += ["", f"**{title}**, {_code(one.conversation)}, turn {one.turn}", ""]
            lines += [f"- user: {_code(one.asked)}"] * bool(one.asked)
            if one.base_score is not None:
                lines.append(f"- base, {one.base_score:.2f}: {_code(one.base_text or '')}")
            lines.append(f"- new, {one.new_score:.2f}: {_code(one.new_text)}")
        lines += ["", "</details>"]
    lines += ["", "<details><summary>How this was made</summary>", ""]
    lines += [f"- {name}: {_code(value)}" for name, value in made_from(comparison)]
    return "\n".join([*lines, "", "</details>", ""])


def made_from(comparison: Comparison) -> list[tuple[str, str]]:
    policy = policy_record(comparison.rubric.policy)
    facts = [
        ("reader", f"{comparison.new.reader}, fingerprint {comparison.new.fingerprint}"),
        ("policy", f"{policy['source']}, SHA-256 {policy['sha256']}"),
    ]
    for side, sample in (("base", comparison.base), ("new", comparison.new)):
        record = sample.provenance.to_dict(comparison.privacy)
        facts += [(f"{side} {name}", value) for name, value in provenance_facts(record)]
        lost = {"failed": sample.failed, "broken lines": sample.skipped, **sample.unscored}
        if left_out := ", ".join(f"{count:,} {cause}" for cause, count in lost.items() if count):
            facts.append((f"{side} left out", left_out))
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
    for name, value in made_from(comparison):
        SubElement(properties, "property", name=name, value=one_line(value, _QUOTED))
    for risk in comparison.rubric.risks:
        case = SubElement(suite, "testcase", classname="affectscope.tone", name=one_line(risk))
        status = comparison.status(risk)
        if status == "failed":
            failed = [c for c in comparison.changes if c.risk == risk and c.failed]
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
