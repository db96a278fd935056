"""The rules' patterns and seven dimensions on held-out cases: python -m benchmarks.rules"""

import csv
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from affectscope import Reader, load_reader
from affectscope.core.reading import AT_REST, DIMENSIONS
from benchmarks.common import CASES, cases, pearson, print_table

GRADERS = "abc"
# A grade is a quarter of the scale. Within this of rest, a dimension counts as not moved.
UNMOVED = {"urgency": 0.375, "gravity": 0.375}
UNMOVED_OTHERWISE = 0.125


def pattern_rows(reader: Reader) -> Iterator[list[object]]:
    rows = cases("patterns")
    fired = np.array(
        [row["pattern"] in {p.name for p in reader.read(row["text"]).patterns} for row in rows]
    )
    should = np.array([row["fires"] == "1" for row in rows])
    for name in (*dict.fromkeys(row["pattern"] for row in rows), "all"):
        among = np.array([name in (row["pattern"], "all") for row in rows])
        shown = [
            f"{fired[part].sum()} of {part.sum()}" for part in (among & should, among & ~should)
        ]
        yield [name, *shown]


def dimension_rows(reader: Reader) -> Iterator[list[object]]:
    readings = [reader.read(row["text"]).dimensions for row in cases("dimensions")]
    sheets = []
    for grader in GRADERS:
        with (CASES / f"dimensions_grades_{grader}.tsv").open(encoding="utf-8") as file:
            sheets.append(list(csv.DictReader(file, delimiter="\t")))
    for name in DIMENSIONS:
        grades = np.array([[float(row[name]) / 4 for row in sheet] for sheet in sheets])
        read = np.array([reading.get(name, AT_REST[name]) for reading in readings])
        consensus = np.median(grades, axis=0)
        side = _side(consensus, name)
        yield [
            name,
            pearson(read, consensus),
            float((_side(read, name) == side).mean()),
            float(np.unique(side, return_counts=True)[1].max() / len(side)),
            float((_side(grades, name) == side).mean()),
        ]


def _side(values: NDArray[np.float64], name: str) -> Any:
    offsets = values - AT_REST[name]
    return np.sign(offsets) * (np.abs(offsets) >= UNMOVED.get(name, UNMOVED_OTHERWISE))


if __name__ == "__main__":
    rules = load_reader("rules")
    print_table(["pattern", "found", "near misses fired"], pattern_rows(rules))
    print_table(
        ["dimension", "r", "agreement", "always the commonest", "one grader"], dimension_rows(rules)
    )
