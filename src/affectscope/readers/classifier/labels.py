"""Match the labels in a user's file to a model's."""

import difflib
from collections import Counter
from collections.abc import Sequence

from affectscope.core.errors import InputError
from affectscope.core.reading import EMOTIONS
from affectscope.core.transcript import LabelledText

_FEWEST_IDS = 8  # with fewer distinct numbers, they are likelier to be stars or yes and no


def means_the_ten(rows: Sequence[LabelledText]) -> bool:
    """Whether the labels are the ten emotions, perhaps with a slip, and not the user's own."""
    labels = {row.label for row in rows}
    if labels <= {str(number) for number in range(len(EMOTIONS))}:
        return len(labels) >= _FEWEST_IDS
    return 2 * len(labels.intersection(EMOTIONS)) > len(labels)


def matched(
    rows: Sequence[LabelledText], labels: Sequence[str], advice: str = ""
) -> list[LabelledText]:
    """The rows with their labels as names among `labels`. A number stands for a place in them."""
    names = {str(at): label for at, label in enumerate(labels)} | {label: label for label in labels}
    if strays := [row for row in rows if row.label not in names]:
        first, others = strays[0], [*Counter(row.label for row in strays)][1:6]
        close = difflib.get_close_matches(first.label, labels, 1, 0.75)
        raise InputError(
            f"{first.place}: unknown label '{first.label[:40]}'"
            + (f" (did you mean '{close[0]}'?)" if close else "")
            + (f", and also {', '.join(label[:40] for label in others)}" if others else "")
            + f". The labels are {', '.join(labels)}. {advice}".rstrip()
        )
    return [row._replace(label=names[row.label]) for row in rows]
