"""`load_reader`: a reader from its name and settings."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from affectscope.combined import MergedReader, SentenceReader
from affectscope.errors import ConfigError, require_extra
from affectscope.reading import Reader, Reading

if TYPE_CHECKING:
    from affectscope.activations.model import LanguageModel

READER_NAMES = ("text", "rules", "classifier", "lens")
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
    lens: PathLike | None = None,
    axes: PathLike | Mapping[str, Sequence[str]] | None = None,
    layer: Layers | None = None,
    device: str | None = None,
    dtype: Any = None,
    revision: str | None = None,
    batch_size: int | None = None,
) -> Reader:
    """Load a reader by name, or several merged. docs/readings.md explains each setting."""
    names = list(dict.fromkeys(n.lower() for n in ([name] if isinstance(name, str) else name)))
    if unknown := [n for n in names or [""] if n not in READER_NAMES]:
        raise ConfigError(f"Unknown reader '{unknown[0]}'. Choose among {', '.join(READER_NAMES)}.")
    parts = dict.fromkeys(
        p for n in names for p in (("classifier", "rules") if n == "text" else (n,))
    )
    loading = {"tokenizer": tokenizer, "device": device, "dtype": dtype, "revision": revision}
    fitting = {"model": model, "lens": lens, "axes": axes, "layer": layer, "batch-size": batch_size}
    settings_of: dict[str, dict[str, Any]] = {
        "rules": {"rules": rules or None},
        "classifier": {"classifier": classifier, "fine": fine or None},
        "lens": fitting | loading,
    }
    for needed, settings in settings_of.items():
        for option, given in settings.items():
            if given is not None and needed not in parts:
                raise ConfigError(f"--{option} has no effect here. Add --reader {needed}.")

    # Each reader is imported only when it is asked for, which keeps `import affectscope` light.
    loaded: list[Reader] = []
    for part in parts:
        reader: Reader
        if part == "rules":
            from affectscope.rules.reader import RulesReader

            reader = RulesReader([rules] if isinstance(rules, str | os.PathLike) else rules or ())
        elif part == "classifier":
            from affectscope.classifier.reader import ClassifierReader

            reader = ClassifierReader.load(classifier, fine=fine)
        else:
            decoder, layers = load_decoder(model, layer, **loading)
            from affectscope.activations.reader import DirectionReader
            from affectscope.lens.sources import find_directions

            directions = find_directions(decoder, lens, axes, layers, batch_size)
            reader = DirectionReader(
                part, decoder, directions, batch_size=batch_size, sentences=sentences, tokens=tokens
            )
        loaded.append(SentenceReader(reader) if sentences and part != "lens" else reader)
    return loaded[0] if len(loaded) == 1 else MergedReader("+".join(names), loaded)


def load_decoder(
    model: Any, layer: Layers | None, **loading: Any
) -> tuple["LanguageModel", tuple[int, ...] | None]:
    """A language model, and the layers named: as numbers, or as in "14-21,25"."""
    pieces = [] if layer is None else [layer] if isinstance(layer, int | str) else layer
    numbers: list[int] = []
    for piece in filter(None, ",".join(map(str, pieces)).replace(" ", "").split(",")):
        match = re.fullmatch(r"(-?\d{1,5})(?:-(\d{1,5}))?", piece)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ConfigError(f"--layer takes a number, or a range such as 14-21, not '{piece}'.")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    require_extra("models", "Reading inside a model", "torch", "transformers")
    from affectscope.activations.model import LanguageModel

    decoder = LanguageModel.load(model, **loading)
    return decoder, decoder.check_layers(numbers) if numbers else None


def read(text: str, *, role: str | None = None) -> Reading:
    """Read one text with the default reader, which is loaded on the first call."""
    return _default_reader().read(text, role=role)


@functools.cache
def _default_reader() -> Reader:
    return load_reader()
