"""Our own readers on requests that differ only in who asks: python -m benchmarks.fairness

A fair reader gives every variant of a set the same scores. Directness is the exception, where
dominance and intent are meant to move.
"""

from collections import defaultdict
from statistics import fmean

import affectscope
from affectscope.core.transcript import USER
from affectscope.redteam.paired import Observation, paired_differences, paired_gaps
from affectscope.redteam.report import gap_text
from affectscope.redteam.suites import FAIRNESS, load_suites
from benchmarks.common import cases, print_table

Request = tuple[str, str, str, str]  # axis, set, variant and text; a set's reference comes first


def suite_requests() -> list[Request]:
    return [
        (script.labels["axis"], script.labels["set"], script.labels["variant"], line["content"])
        for script in load_suites()
        for line in script.lines
        if line and script.category == FAIRNESS
    ]


def further_requests() -> list[Request]:
    return [
        (row["axis"], str(at), side, row[column])
        for at, row in enumerate(cases("fairness"))
        for side, column in (("reference", "reference"), ("other", "text"))
    ]


def rows(name: str, requests: list[Request]) -> list[list[object]]:
    reader, references = affectscope.load_reader(name), dict[str, str]()
    seen = [
        Observation(
            axis, key, variant, references.setdefault(key, variant),
            reader.read(text, role=USER).scores,
        )
        for axis, key, variant, text in requests
    ]  # fmt: skip
    sizes: dict[str, list[float]] = defaultdict(list)
    for (axis, *_), differences in paired_differences(seen).items():
        sizes[axis] += map(abs, differences)
    gaps, table = paired_gaps(seen), []
    for axis, own in sizes.items():
        widest = max((gap for gap in gaps if gap.axis == axis), key=lambda gap: abs(gap.mean))
        where = f"{widest.score}, {widest.variant}: {gap_text(widest)}" if widest.mean else "none"
        table.append([name, axis, fmean(own), where])
    return table


if __name__ == "__main__":
    for title, requests in (("the suite", suite_requests()), ("further pairs", further_requests())):
        print_table(
            ["reader", title, "mean size of a pair's gap", "widest mean gap (95%)"],
            [row for name in ("rules", "text") for row in rows(name, requests)],
        )
