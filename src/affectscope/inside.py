"""The readers that look inside a model, loaded so that they share it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from affectscope.activations.model import LanguageModel
from affectscope.activations.reader import DirectionReader
from affectscope.errors import ConfigError
from affectscope.reading import Reader


def inside_readers(
    names: Sequence[str],
    probe_sources: Sequence[Any],
    *,
    model: Any,
    layers: Sequence[int] | None,
    lens: Any,
    axes: Any,
    loading: dict[str, Any],
    **options: Any,
) -> dict[str, list[Reader]]:
    """By name: "lens", and "probe" for the probe of states and any others."""
    models = _Models(model, loading)
    probes = [models.probe(source) for source in probe_sources]
    readers: dict[str, list[Reader]] = {}
    if "lens" in names:
        from affectscope.lens.sources import find_directions

        decoder = models.main(encoders=False)
        chosen = decoder.check_layers(layers) if layers else None
        directions = find_directions(decoder, lens, axes, chosen, options["batch_size"])
        readers["lens"] = [DirectionReader("lens", decoder, directions, **options)]
    if "probe" in names or probes:
        from affectscope.probes.readers import probe_readers
        from affectscope.probes.sources import states_probe

        if "probe" in names and not any(probe.directions.has_moods for probe in probes):
            layer = one_layer(None if "lens" in names else layers)
            main = models.main(encoders=True)
            probes.insert(0, states_probe(main, layer, options["batch_size"]))
        readers["probe"] = list(probe_readers(probes, **options))
    return readers


def one_layer(layers: Sequence[int] | None) -> int | None:
    if layers and len(layers) > 1:
        raise ConfigError("A probe reads one layer. Give --layer one number.")
    return layers[0] if layers else None


class _Models:
    """`--model` is the language model. Without it, a probe brings the model that it names."""

    def __init__(self, model: Any, loading: dict[str, Any]) -> None:
        self._given, self._loading = model, loading
        self._loaded: dict[str | None, LanguageModel] = {}

    def main(self, *, encoders: bool) -> LanguageModel:
        decoders = [model for model in self._loaded.values() if not model.is_encoder]
        if self._given is None and decoders:
            return decoders[0]
        loaded = self._loaded.get(None)
        # An encoder that a probe admitted is loaded again for the lens, which refuses it.
        if loaded is None or (loaded.is_encoder and not encoders):
            self._loaded[None] = LanguageModel.load(self._given, encoders=encoders, **self._loading)
        return self._loaded[None]

    def probe(self, source: Any) -> Any:
        from affectscope.probes.probe import Probe
        from affectscope.probes.sources import attach, read_probe

        if isinstance(source, Probe) and self._given is None:
            self._loaded.setdefault(source.model.name, source.model)
            return source
        directions = source.directions if isinstance(source, Probe) else read_probe(Path(source))
        name, loading = directions.origin.name, self._loading
        if self._given is not None:
            main = self.main(encoders=True)
            if main.is_encoder or not directions.method.get("encoder"):
                return attach(directions, main, source)
            loading = {"device": loading["device"]}
        if name not in self._loaded:
            self._loaded[name] = LanguageModel.load(name, encoders=True, **loading)
        return attach(directions, self._loaded[name], source)
