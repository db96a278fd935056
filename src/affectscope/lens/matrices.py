"""Whole Jacobian matrices: fitted here with checkpoints, or published elsewhere."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, product
from pathlib import Path

import torch
from torch import Tensor

from affectscope.activations import storage
from affectscope.activations.model import LanguageModel
from affectscope.activations.storage import Origin, Stored
from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.core.progress import Advance, unwatched
from affectscope.lens.fitting import window_batches
from affectscope.lens.jacobian import pull_back

KIND = "jacobians"
_ROWS_A_STEP = 64
_SECONDS_BETWEEN_CHECKPOINTS = 30.0


@dataclass(frozen=True)
class Matrices:
    """`by_layer[n] @ state` is what a state at layer n becomes at the last layer."""

    by_layer: dict[int, Tensor]
    windows: int

    def to_stored(self, model: LanguageModel) -> Stored:
        settings = {"layers": list(self.by_layer), "windows": self.windows}
        tensors = {f"J.{layer}": matrix for layer, matrix in self.by_layer.items()}
        return Stored(KIND, Origin.of(model), settings, tensors)

    @classmethod
    def from_stored(cls, stored: Stored) -> "Matrices":
        layers, windows = stored.settings["layers"], stored.settings["windows"]
        return cls({layer: stored.tensors[f"J.{layer}"] for layer in layers}, windows)

    @classmethod
    def from_published(cls, path: Path, model: LanguageModel) -> "Matrices":
        """The torch file of anthropics/jacobian-lens. It names no model, so sizes must do."""
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            by_layer = {
                int(layer): saved["J"][layer].float() for layer in sorted(saved["J"], key=int)
            }
            width, windows, deepest = int(saved["d_model"]), int(saved["n_prompts"]), max(by_layer)
        except Exception as error:  # what the unpickler raises depends on the bytes
            raise ConfigError(
                f"{path} is not a lens. Give a file from `affectscope lens fit`, or a torch file "
                "of plain tensors with the keys J, n_prompts, source_layers and d_model."
            ) from error
        shapes = {tuple(matrix.shape) for matrix in by_layer.values()}
        if shapes != {(model.width, model.width)} or deepest >= model.depth:
            raise ConfigError(
                f"{path} is for a model of width {width} with a layer {deepest}, and "
                f"'{model.name}' has width {model.width} and {model.depth} layers. "
                "Give its --model, or leave out --lens."
            )
        return cls(by_layer, windows)

    def chosen(self, asked: Sequence[int] | None, preferred: Sequence[int]) -> list[int]:
        """The layers asked for; or else those preferred, or the nearest that there is."""
        if missing := [layer for layer in asked or () if layer not in self.by_layer]:
            have = ", ".join(map(str, self.by_layer))
            raise ConfigError(f"The lens has no layer {missing[0]}. Give --layer among {have}.")
        middle = preferred[len(preferred) // 2]
        usable = [layer for layer in asked or preferred if layer in self.by_layer]
        return usable or [min(self.by_layer, key=lambda layer: abs(layer - middle))]


def fit_matrices(
    model: LanguageModel,
    layers: Sequence[int],
    windows: list[list[int]],
    checkpoint: Path,
    batch_size: int | None = None,
    on_pass: Advance = unwatched,
) -> Matrices:
    """One backward pass for each dimension. A checkpoint of the same job is resumed."""
    origin, batches = Origin.of(model), window_batches(windows, batch_size)
    job = fingerprint(origin.digest, repr((list(layers), batches, _ROWS_A_STEP)))
    sums, done = torch.zeros(len(layers), model.width, model.width), 0
    if checkpoint.exists() and (saved := storage.read(checkpoint)).settings.get("job") == job:
        sums, done = saved.tensors["sums"].clone(), saved.settings["steps"]

    def save() -> None:
        settings = {"job": job, "steps": done}
        storage.write(checkpoint, Stored("checkpoint", origin, settings, {"sums": sums}))

    basis = torch.eye(model.width)
    steps = list(product(batches, range(0, model.width, _ROWS_A_STEP)))
    passes = count(1 + sum(len(basis[first : first + _ROWS_A_STEP]) for _, first in steps[:done]))
    total, saved_at = len(batches) * model.width, time.monotonic()
    save()  # so that a place that cannot be written fails now
    for batch, first in steps[done:]:
        rows = slice(first, first + _ROWS_A_STEP)
        try:
            part = pull_back(
                model, batch, layers, basis[rows], lambda: on_pass(next(passes), total)
            )
        except BaseException:
            save()
            raise
        sums[:, rows] += part
        done += 1
        if time.monotonic() - saved_at >= _SECONDS_BETWEEN_CHECKPOINTS:
            save()
            saved_at = time.monotonic()
    return Matrices(dict(zip(layers, sums / len(windows), strict=True)), len(windows))
