"""A probe's rows, from a user's files."""

from collections import defaultdict
from pathlib import Path

from affectscope.activations.directions import PLAIN
from affectscope.core.files import read_text
from affectscope.core.reading import MAX_TEXT_LENGTH
from affectscope.core.transcript import ASSISTANT, USER, standard_role
from affectscope.inputs.labelled import (
    NO_VALUE,
    column_values,
    labelled_rows,
    read_records,
    texts_in_columns,
)
from affectscope.inputs.layout import USUAL_NAMES, find_key
from affectscope.inputs.records import Problems
from affectscope.probes.dataset import Dataset

_PAIR_COLUMNS = (("positive", "negative"), ("pos", "neg"), ("high", "low"), ("with", "without"))
_GROUP_NAMES = ("group", "groupid", "pair", "pairid", *USUAL_NAMES["conversation"].split())


def read_dataset(
    path: Path,
    problems: Problems,
    name: str | None = None,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    positive: str | None = None,
) -> Dataset:
    """Labelled rows, or contrast pairs under the columns `positive` and `negative`."""
    table = read_records(
        path, problems, [text_column, label_column or name or "label", *_PAIR_COLUMNS[0]]
    )
    is_labelled = text_column or find_key(table.keys, USUAL_NAMES["text"].split())
    for names in _PAIR_COLUMNS if not is_labelled else ():
        if all(find_key(table.keys, [column]) for column in names):
            pairs = [(high, low) for _, (high, low) in texts_in_columns(table, names, problems)]
            made = Dataset.from_pairs(pairs, name or _stem(path))
            made.source = path.name
            return made

    label_column = label_column or (name and find_key(table.keys, [name.lower()])) or None
    found = labelled_rows(table, problems, text_column, label_column)
    groups = column_values(found, group_column or find_key(table.keys, _GROUP_NAMES) or "group")
    if group_column and not groups:
        raise table.missing(group_column, "group")
    if groups:
        groups = [
            row.place if key == NO_VALUE else key for key, row in zip(groups, found, strict=True)
        ]
    texts, labels = [row.text for row in found], [row.label for row in found]
    unnamed = label_column if label_column and label_column.lower() != "label" else _stem(path)
    made = Dataset.labelled(texts, labels, name, groups=groups, positive=positive, unnamed=unnamed)

    roles = [standard_role(role) for role in column_values(found, "role") or [PLAIN] * len(found)]
    ids = column_values(found, "id") or [row.place.rpartition(", ")[2] for row in found]
    made.rows = [
        row._replace(
            id=own_id, use=role if role in (USER, ASSISTANT) else PLAIN, metadata=source.record
        )
        for row, own_id, role, source in zip(made.rows, ids, roles, found, strict=True)
    ]
    made.source = path.name
    if find_key(table.keys, ("pair", "pairid")):
        made.pairs = _contrasts(made)
    return made


def _contrasts(dataset: Dataset) -> list[tuple[int, int, int]]:
    """The groups of just two rows, one with the concept and one without."""
    members = defaultdict(list)
    for at, row in enumerate(dataset.rows):
        members[row.group].append(at)
    target = dataset.targets[0]
    has = target.values[:, 0]
    twos = [sorted(rows, key=lambda at: -has[at]) for rows in members.values() if len(rows) == 2]
    is_binary = target.readout == "probability"
    return [(high, low, 0) for high, low in twos if is_binary and has[high] > has[low]]


def read_seeds(positive: Path, negative: Path, name: str | None) -> Dataset:
    """Two files with a phrase on each line."""
    lists = [
        list(filter(None, map(str.strip, read_text(path, MAX_TEXT_LENGTH).splitlines())))
        for path in (positive, negative)
    ]
    made = Dataset.from_seeds(lists[0], lists[1], name or _stem(positive))
    made.source = f"{positive.name} and {negative.name}"
    return made


def _stem(path: Path) -> str:
    return path.name.partition(".")[0] or "concept"
