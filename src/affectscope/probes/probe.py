"""A fitted probe: its file, its directions as arrays, and its reader."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from affectscope.activations import storage
from affectscope.activations.directions import PLAIN, Directions
from affectscope.activations.model import LanguageModel
from affectscope.activations.reader import DirectionReader
from affectscope.core.errors import ConfigError
from affectscope.core.files import replacing
from affectscope.probes.activations import collect_activations
from affectscope.probes.states import flat_texts


def refuse_risks(directions: Directions, advice: str) -> None:
    if directions.has_faults:
        raise ConfigError(f"A probe of risks scores whole replies, and not their tokens. {advice}")


@dataclass(frozen=True)
class Probe:
    directions: Directions
    model: LanguageModel

    @classmethod
    def from_direction(
        cls, direction: ArrayLike, layer: int, name: str, model: Any = None
    ) -> "Probe":
        """A direction made elsewhere. It scores in standard deviations of flat text."""
        loaded = LanguageModel.load(model, encoders=True)
        loaded.check_layers([layer])
        vector = torch.tensor(np.asarray(direction, np.float32).reshape(1, -1))
        if vector.shape[1] != loaded.width or not (vector.isfinite().all() and vector.any()):
            raise ConfigError(
                f"A direction in '{loaded.name}' is {loaded.width} finite numbers, not all zero. "
                f"This one has {vector.shape[1]}."
            )
        flat, method = flat_texts(), {"method": "imported", "layer": layer, "scores": {}}
        method["encoder"] = loaded.is_encoder
        made = Directions.calibrated(loaded, {name: "scale"}, {layer: vector}, flat, method)
        found, unit = collect_activations(flat, loaded), vector / vector.norm()
        scores = found.values @ vector.numpy().T
        extras = {
            "layer_vectors": vector.expand(loaded.depth, 1, -1),
            "layer_baselines": torch.tensor(np.stack([scores.mean(0), scores.std(0) + 1e-6], 1)),
            "steering": unit.expand(loaded.depth, 1, -1),
            "centres": torch.tensor(found.values.mean(0)),
            "norms": torch.tensor(found.norms),
        }
        return cls(
            Directions(
                made.readouts, made.vectors, made.baselines, made.origin, method, "mean", extras
            ),
            loaded,
        )

    @property
    def names(self) -> list[str]:
        return [
            name for name, readout in self.directions.readouts.items() if readout != "reference"
        ]

    @property
    def layer(self) -> int:
        return next(iter(self.directions.vectors))

    @property
    def scores(self) -> dict[str, Any]:
        """On its test rows, with 95% intervals."""
        return dict(self.directions.method["scores"])

    @property
    def settings(self) -> dict[str, Any]:
        """What it takes to fit it again."""
        method = self.directions.method
        keys = ("layer", "method", "pooling", "penalty", "balanced", "seed")
        return {key: method[key] for key in (keys if method["scores"] else keys[:1])}

    def place_of(self, name: str | None) -> int:
        """A name may be in any case, or be a class without its prefix. None is the first."""
        for known in self.names:
            if name is None or name.casefold() in (known.casefold(), known.rpartition(":")[2]):
                return self.directions.names.index(known)
        raise ConfigError(
            f"The probe has no direction '{name}'. Choose among {', '.join(self.names)}."
        )

    def direction(self, name: str | None = None, layer: int | None = None) -> NDArray[np.float32]:
        """The unit vector that it reads along."""
        (layer,) = self.model.check_layers([self.layer if layer is None else layer])
        vector = self.by_layer("layer_vectors")[layer, self.place_of(name)]
        return torch.nn.functional.normalize(vector, dim=0).numpy()

    def by_layer(self, name: str) -> Tensor:
        """One of its `extras`. A probe of risks stores one row, which serves every layer."""
        stored = self.directions.extras[name]
        return stored.expand(self.model.depth, *stored.shape[1:])

    def reader(self, **options: Any) -> DirectionReader:
        refuse_risks(self.directions, "Read with load_reader('probe', probe=...).")
        return DirectionReader("probe", self.model, self.directions, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.write(Path(path), self.directions.to_stored())

    def save_arrays(self, path: str | os.PathLike[str]) -> None:
        """As NumPy's .npz, in which a score is `state @ weights.T + bias`, before any sigmoid."""
        refuse_risks(self.directions, "Its file is safetensors, which NumPy can load as it is.")
        mean, spread, *_ = self.directions.baselines[PLAIN]
        extras = self.directions.extras
        with replacing(Path(path)) as target, target.open("wb") as file:
            np.savez(
                file,
                names=np.array(self.directions.names),
                layer=self.layer,
                weights=self.directions.vectors[self.layer].numpy() / spread[:, None],
                bias=-mean / spread,
                directions=torch.nn.functional.normalize(extras["layer_vectors"], dim=-1).numpy(),
                steering=extras["steering"].numpy(),
            )
