"""Fit only what is read: an axis's score is linear in `J h`, so it takes one row of J."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor

from affectscope.activations.directions import Directions
from affectscope.activations.model import LanguageModel
from affectscope.core.progress import Advance, progress, unwatched
from affectscope.lens.axes import DATA, Axes, axis_directions
from affectscope.lens.jacobian import fitting_windows, pull_back

WINDOWS = 24
_DEPTHS = (0.46, 0.72)  # the band of layers that read best on dev data, as shares of the depth
_WINDOWS_A_BATCH = 2


def default_layers(depth: int) -> tuple[int, ...]:
    first, last = (share * depth for share in _DEPTHS)
    return tuple(range(math.ceil(first), math.floor(last) + 1)) or ((depth - 1) // 2,)


def plain_text() -> str:
    return (DATA / "plain.txt").read_text(encoding="utf-8")


def window_batches(windows: list[list[int]], batch_size: int | None) -> list[list[list[int]]]:
    size = batch_size or _WINDOWS_A_BATCH
    return [windows[first : first + size] for first in range(0, len(windows), size)]


def axis_vectors(
    model: LanguageModel,
    directions: Tensor,
    layers: Sequence[int],
    windows: list[list[int]],
    batch_size: int | None = None,
    on_pass: Advance = unwatched,
) -> dict[int, Tensor]:
    """Last-layer `directions`, carried back to each of `layers`."""
    batches, passes = window_batches(windows, batch_size), count(1)
    total = len(batches) * len(directions)
    sums = [
        pull_back(model, batch, layers, directions, lambda: on_pass(next(passes), total))
        for batch in batches
    ]
    return dict(zip(layers, torch.stack(sums).sum(0) / len(windows), strict=True))


def fit_axes(
    model: LanguageModel,
    axes: Axes,
    layers: Sequence[int],
    *,
    text: str | None = None,
    windows: int = WINDOWS,
    batch_size: int | None = None,
) -> Directions:
    directions = axis_directions(model, axes)
    chosen = fitting_windows(model, plain_text() if text is None else text, windows)
    with progress("Fitting the lens, once for this model") as advance:
        vectors = axis_vectors(model, directions, layers, chosen, batch_size, advance)
    return calibrate(model, axes, vectors, {"windows": len(chosen)}, batch_size)


def calibrate(
    model: LanguageModel,
    axes: Axes,
    vectors: Mapping[int, Tensor],
    method: dict[str, Any],
    batch_size: int | None = None,
) -> Directions:
    flat = (DATA / "neutral.txt").read_text(encoding="utf-8").splitlines()
    with progress("Calibrating the lens") as advance:
        return Directions.calibrated(
            model,
            dict.fromkeys(axes, "mood"),
            vectors,
            flat,
            {**method, "anchors": axes},
            batch_size,
            advance,
        )
