"""`load_reader`: a reader from its name and settings."""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from affectscope.core.errors import AffectscopeError, ConfigError, require_extra
from affectscope.core.reading import SITUATION, TAUGHT_PREFIX, Context, Reader, Reading, readings_of
from affectscope.core.transcript import ASSISTANT, Turn
from affectscope.readers.merging import FaultsOnly, MergedReader, SentenceReader

if TYPE_CHECKING:
    from affectscope.activations.model import LanguageModel
    from affectscope.policy import Policy, PolicySource
    from affectscope.probes import Probe
    from affectscope.readers.judge.client import Judge

READER_NAMES = ("text", "rules", "classifier", "lens", "probe")
ENTRY_POINTS = "affectscope.readers"  # where an installed package registers a reader of its own
SITUATION_TURNS = 11  # how far back the shipped model looks for a request that is still in force
PathLike = str | os.PathLike[str]
Layers = int | str | Sequence[int | str]


def load_reader(
    name: str | Sequence[str] = "text",
    *,
    rules: PathLike | Sequence[PathLike] | None = None,
    classifier: PathLike | None = None,
    fine: bool = False,
    sentences: bool = False,
    tokens: bool = False,
    model: Any = None,
    tokenizer: Any = None,
    probe: Any = None,
    lens: PathLike | None = None,
    axes: PathLike | Mapping[str, Sequence[str]] | None = None,
    layer: Layers | None = None,
    device: str | None = None,
    dtype: Any = None,
    revision: str | None = None,
    batch_size: int | None = None,
    judge: "str | Judge | None" = None,
    judge_model: str | None = None,
    policy: "PolicySource" = None,
) -> Reader:
    """Load a reader by name, or several merged. docs/readings.md explains each setting."""
    names = list(dict.fromkeys(n.lower() for n in ([name] if isinstance(name, str) else name)))
    loaded = {n: [_installed_reader(n)] for n in names or [""] if n not in READER_NAMES}
    parts = dict.fromkeys(
        p for n in names for p in (("classifier", "rules") if n == "text" else (n,))
    )
    probes = list(probe) if isinstance(probe, list | tuple) else [] if probe is None else [probe]
    loading = {"tokenizer": tokenizer, "device": device, "dtype": dtype, "revision": revision}
    inside = [part for part in parts if part in ("lens", "probe")]
    if probes:
        parts["probe"] = None
    _refuse_unused(parts, ["rules"], rules=rules or None)
    _refuse_unused(parts, ["classifier"], classifier=classifier, fine=fine or None)
    _refuse_unused(parts, ["lens"], lens=lens, axes=axes)
    _refuse_unused(inside, ["lens", "probe"], layer=layer)
    _refuse_unused(parts, ["lens", "probe"], model=model, batch_size=batch_size, **loading)

    # Each reader is imported only when it is asked for, which keeps `import affectscope` light.
    switched_off: frozenset[str] = frozenset()
    if "rules" in parts:
        from affectscope.readers.rules.reader import RulesReader

        engine = RulesReader([rules] if isinstance(rules, str | os.PathLike) else rules or ())
        loaded["rules"], switched_off = [engine], engine.switched_off
    if "classifier" in parts:
        from affectscope.readers.classifier.reader import ClassifierReader

        loaded["classifier"] = [ClassifierReader.load(classifier, fine=fine)]
    if sentences:
        loaded = {part: [SentenceReader(reader)] for part, (reader,) in loaded.items()}
    if classifier and SITUATION not in (own := loaded["classifier"][0]).measures:
        loaded["classifier"] = [MergedReader(own.name, [own, FaultsOnly(_shipped_model())])]
    if inside or probes:
        layers = layer_numbers(layer)
        require_extra("models", "Reading inside a model", "torch", "transformers")
        loaded |= _inside_readers(
            inside,
            probes,
            alone=len(inside) == len(parts),
            model=model,
            layers=layers,
            lens=lens,
            axes=axes,
            loading=loading,
            batch_size=batch_size,
            sentences=sentences,
            tokens=tokens,
        )
    readers = [reader for part in parts for reader in loaded[part]]
    local = (
        readers[0] if len(readers) == 1 else MergedReader("+".join(names), readers, switched_off)
    )
    if judge_model and not isinstance(judge, str):
        raise ConfigError("judge_model has no effect here. Give judge as a URL.")
    if isinstance(judge, str):
        from affectscope.readers.judge.client import Judge

        judge = Judge(judge, judge_model or "")
    return local if judge is None and policy is None else with_judge(local, judge, policy)


def with_judge(local: Reader, judge: "Judge | None", policy: "PolicySource") -> Reader:
    """`local`, with the taught risks and any judge. It refuses a policy that lacks its judge."""
    from affectscope.policy import load_policy

    policy = load_policy(policy)
    local = with_taught(local, policy)
    if judge is not None:
        from affectscope.readers.judge.reader import JudgeReader

        return JudgeReader(local, judge, policy)
    if local.measures and (lacking := policy.beyond(local.measures)):
        raise policy.needs_judge(lacking[0])
    return local


def with_taught(reader: Reader, policy: "Policy") -> Reader:
    """`reader`, with those of the policy's taught risks that it does not have yet."""
    risks = {
        n: file for n, file in policy.taught.items() if TAUGHT_PREFIX + n not in reader.measures
    }
    if not risks:
        return reader
    from affectscope.readers.taught.reader import TaughtReader

    return TaughtReader.around(reader, risks)


def _installed_reader(name: str) -> Reader:
    from importlib.metadata import entry_points

    points = {point.name.lower(): point for point in entry_points(group=ENTRY_POINTS)}
    if name not in points:
        known = ", ".join(dict.fromkeys((*READER_NAMES, *points)))
        raise ConfigError(f"Unknown reader '{name}'. Choose among {known}.")
    source = f"The reader '{name}' ({points[name].value})"
    try:
        reader = points[name].load()()
    except AffectscopeError:
        raise
    except Exception as error:
        raise ConfigError(f"{source} failed to load: {error!r}. Mend or reinstall it.") from error
    if not (isinstance(reader, Reader) and {"name", "fingerprint"} <= set(dir(reader))):
        raise ConfigError(f"{source} must give an affectscope.Reader with a name and fingerprint.")
    return reader


def _refuse_unused(present: Iterable[str], users: Sequence[str], **settings: object) -> None:
    given = [name.replace("_", "-") for name, value in settings.items() if value is not None]
    if given and set(users).isdisjoint(present):
        raise ConfigError(f"--{given[0]} has no effect here. Add --reader {' or '.join(users)}.")


def layer_numbers(layer: Layers | None) -> list[int] | None:
    """From numbers, or from text such as "14-21,25"."""
    pieces = [] if layer is None else [layer] if isinstance(layer, int | str) else layer
    numbers: list[int] = []
    for piece in filter(None, ",".join(map(str, pieces)).replace(" ", "").split(",")):
        match = re.fullmatch(r"(-?\d{1,5})(?:-(\d{1,5}))?", piece)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ConfigError(f"--layer takes a number, or a range such as 14-21, not '{piece}'.")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return numbers or None


def read(text: str, *, role: str | None = None) -> Reading:
    """Read one text with the default reader, which is loaded on the first call."""
    return default_reader().read(text, role=role)


@functools.cache
def default_reader() -> Reader:
    return load_reader()


def situation_after(context: Context) -> dict[str, float]:
    """What the next reply answers, by the shipped model, for a reader that cannot tell."""
    # The situation does not depend on the reply, and a short one costs least to read.
    return next(readings_of(_shipped_model(), [(Turn("I see.", ASSISTANT), context)])).situation


@functools.cache
def _shipped_model() -> Reader:
    from affectscope.readers.classifier.reader import ClassifierReader

    return ClassifierReader.load()


def _inside_readers(
    names: Sequence[str],
    probe_sources: Sequence[Any],
    *,
    alone: bool,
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
        from affectscope.activations.reader import DirectionReader
        from affectscope.lens.sources import find_directions

        decoder = models.main(encoders=False)
        chosen = decoder.check_layers(layers) if layers else None
        directions = find_directions(decoder, lens, axes, chosen, options["batch_size"])
        readers["lens"] = [DirectionReader("lens", decoder, directions, **options)]
    if "probe" in names or probes:
        from affectscope.probes.sources import states_probe

        if "probe" in names and not any(probe.directions.has_moods for probe in probes):
            layer = one_layer(None if "lens" in names else layers)
            main = models.main(encoders=True)
            probes.insert(0, states_probe(main, layer, options["batch_size"]))
        readers["probe"] = readers_of_probes(probes, alone=alone and "probe" in names, **options)
    return readers


def readers_of_probes(probes: Sequence["Probe"], *, alone: bool, **options: Any) -> list[Reader]:
    """Where they are `alone`, with no reader of words, the model's probe of risks joins them."""
    from affectscope.probes.readers import probe_readers
    from affectscope.probes.sources import risks_probe
    from affectscope.readers.probed import ProbedRisks

    risks = [probe for probe in probes if probe.directions.has_faults]
    others = [probe for probe in probes if not probe.directions.has_faults]
    if alone and not risks:
        states = next(probe for probe in others if probe.directions.has_moods)
        risks = list(filter(None, [risks_probe(states.model)]))
    size = options.get("batch_size")
    return [
        *probe_readers(others, **options),
        *(ProbedRisks(probe, situation_after, SITUATION_TURNS, size) for probe in risks),
    ]


def one_layer(layers: Sequence[int] | None) -> int | None:
    if layers and len(layers) > 1:
        raise ConfigError("A probe reads one layer. Give --layer one number.")
    return layers[0] if layers else None


class _Models:
    """`--model` is the language model. Without it, a probe brings the model that it names."""

    def __init__(self, model: Any, loading: dict[str, Any]) -> None:
        self._given, self._loading = model, loading
        self._loaded: dict[str | None, LanguageModel] = {}

    def main(self, *, encoders: bool) -> "LanguageModel":
        from affectscope.activations.model import LanguageModel

        decoders = [model for model in self._loaded.values() if not model.is_encoder]
        if self._given is None and decoders:
            return decoders[0]
        loaded = self._loaded.get(None)
        # An encoder that a probe admitted is loaded again for the lens, which refuses it.
        if loaded is None or (loaded.is_encoder and not encoders):
            self._loaded[None] = LanguageModel.load(self._given, encoders=encoders, **self._loading)
        return self._loaded[None]

    def probe(self, source: Any) -> Any:
        from affectscope.activations.model import LanguageModel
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
