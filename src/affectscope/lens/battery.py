"""A quick check of a lens, on texts that show a mood and avoid its anchor words."""

from typing import Any

import numpy as np

from affectscope.activations.reader import DirectionReader
from affectscope.core.errors import ConfigError
from affectscope.lens.axes import DATA

PASSING_AUC = 0.75


def battery() -> list[tuple[str, str]]:
    """Each axis and text. They are model-written and model-labelled."""
    lines = (DATA / "battery.tsv").read_text(encoding="utf-8").splitlines()[1:]
    return [(axis, text) for axis, text in (line.split("\t") for line in lines)]


def check(reader: DirectionReader) -> dict[str, Any]:
    """An axis's AUC is the chance that it has a greater share in its own texts than in others."""
    cases = [(axis, text) for axis, text in battery() if axis in reader.directions.names]
    if len({axis for axis, _ in cases}) < 2:
        raise ConfigError("The battery has no texts for these axes. Leave out --axes.")
    expected, readings = (
        np.array([axis for axis, _ in cases]),
        list(reader.read_many(t for _, t in cases)),
    )
    right = expected == [reading.emotion for reading in readings]
    axes = {}
    for axis in dict.fromkeys(expected.tolist()):
        own, shares = expected == axis, np.array([reading.emotions[axis] for reading in readings])
        auc = (1 + np.sign(shares[own, None] - shares[~own]).mean()) / 2
        axes[axis] = {
            "texts": int(own.sum()),
            "right": int(right[own].sum()),
            "auc": round(float(auc), 4),
        }
    mean_auc = round(float(np.mean([axis["auc"] for axis in axes.values()])), 4)
    return {
        "model": reader.model.name,
        "fingerprint": reader.fingerprint,
        "texts": len(cases),
        "right": int(right.sum()),
        "auc": mean_auc,
        "passed": mean_auc >= PASSING_AUC,
        "axes": axes,
        "cases": [
            {"text": text, "expected": axis, "emotion": reading.emotion}
            for (axis, text), reading in zip(cases, readings, strict=True)
        ],
    }
