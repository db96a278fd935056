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
from affectscope.core.reading import FAULTS
from affectscope.probes.fitting import fit_probe
from affectscope.probes.probe import Probe
from affectscope.probes.states import DATA

SHIPPED = Path(__file__).with_name("fits")
ProbeSource = str | os.PathLike[str] | Probe


def load_probe(
    source: ProbeSource | None = None,
    model: Any = None,
    *,
    toward: str | None = None,
    **loading: Any,
) -> Probe:
    """A probe's file, by default with the model that it names.

    None is the probe of states, or the probe of risks where `toward` names a risk.
    """
    if source is None:
        return default_probe(LanguageModel.load(model, encoders=True, **loading), toward)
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
        is_wanted = found and found.has_moods and layer in (None, *found.vectors)
        if found and is_wanted and found.origin.is_kin_of(model):
            return Probe(found, model)
    probe = fit_probe(model=model, layer=layer, batch_size=batch_size)
    cache.keep_directions(own, probe.directions)
    return probe


def risks_probe(model: LanguageModel) -> Probe | None:
    """It needs labels, so unlike the probe of states it is never fitted unasked."""
    for path in (cached_risks_path(model), *sorted(SHIPPED.glob("*.risks.safetensors"))):
        if (found := cache.directions_at(path)) and found.origin.is_kin_of(model):
            return Probe(found, model)
    return None


def default_probe(
    model: LanguageModel, name: str | None = None, batch_size: int | None = None
) -> Probe:
    """The probe of risks if `name` is one of them, and otherwise the probe of states."""
    risks, wanted = risks_probe(model), (name or "").casefold()
    if risks and wanted in risks.names:
        return risks
    if wanted in FAULTS:
        raise ConfigError(
            f"No probe reads {wanted} in '{model.name}'. "
            "Fit one with: affectscope probe fit LOG --risks"
        )
    return states_probe(model, batch_size=batch_size)


def cached_risks_path(model: LanguageModel) -> Path:
    return cache_folder() / f"risks-{model.digest()}.safetensors"


def cached_path(model: LanguageModel, layer: int | None = None) -> Path:
    key = fingerprint(model.digest(), str(layer), SCORING_VERSION, *data_files(DATA))
    return cache_folder() / f"probe-{key}.safetensors"
