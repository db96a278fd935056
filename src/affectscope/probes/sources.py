"""Where a probe comes from: a file, the cache, the package, or a fit on first use."""

import os
from pathlib import Path
from typing import Any

from affectscope.activations import cache, storage
from affectscope.activations.directions import KIND, Directions
from affectscope.activations.model import LanguageModel
from affectscope.core.cache import cache_folder
from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import SCORING_VERSION, data_files, fingerprint
from affectscope.probes.fitting import fit_probe
from affectscope.probes.probe import Probe
from affectscope.probes.states import DATA

SHIPPED = Path(__file__).with_name("fits")
ProbeSource = str | os.PathLike[str] | Probe


def load_probe(source: ProbeSource | None = None, model: Any = None, **loading: Any) -> Probe:
    """A probe's file, by default with the model that it names. None is the probe of states."""
    if source is None:
        return states_probe(LanguageModel.load(model, encoders=True, **loading))
    if isinstance(source, Probe) and model is None:
        return source
    directions = source.directions if isinstance(source, Probe) else read_probe(Path(source))
    model = directions.origin.name if model is None else model
    return attach(directions, LanguageModel.load(model, encoders=True, **loading), source)


def attach(directions: Directions, model: LanguageModel, source: ProbeSource) -> Probe:
    """Refuses a model other than the one that `source` was fitted to."""
    directions.origin.check(model, "This" if isinstance(source, Probe) else source, "probe")
    return Probe(directions, model)


def read_probe(path: Path) -> Directions:
    stored = storage.read(path)
    if stored.kind != KIND or "steering" not in stored.tensors:
        raise ConfigError(f"{path} is not a probe. Give a file from `affectscope probe fit`.")
    return Directions.from_stored(stored)


def states_probe(
    model: LanguageModel, layer: int | None = None, batch_size: int | None = None
) -> Probe:
    own = cached_path(model, layer)
    usual = [] if layer is None else [cached_path(model)]
    for path in (*usual, own, *sorted(SHIPPED.glob("*.safetensors"))):
        found = cache.directions_at(path)
        if found and found.origin.is_kin_of(model) and layer in (None, *found.vectors):
            return Probe(found, model)
    probe = fit_probe(model=model, layer=layer, batch_size=batch_size)
    cache.keep_directions(own, probe.directions)
    return probe


def cached_path(model: LanguageModel, layer: int | None = None) -> Path:
    key = fingerprint(model.digest(), str(layer), SCORING_VERSION, *data_files(DATA))
    return cache_folder() / f"probe-{key}.safetensors"
