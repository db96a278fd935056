"""The labels by which conversations are filed, and when two spellings are one label."""

import unicodedata

LABELS = ("tenant", "model", "scenario", "region", "endpoint")


def fold_label(value: object) -> str:
    """The form in which labels are compared: "North" and " north " are "north". None is ""."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # a DataFrame turns a column of ids with one gap into floats
    return unicodedata.normalize("NFKC", str(value)).strip().casefold()
