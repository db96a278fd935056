"""`load_reader`, and the readers that are made of other readers."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

from affectscope.errors import ConfigError
from affectscope.fingerprint import fingerprint
from affectscope.reading import Part, Reader, Reading
from affectscope.transcript import Turn

READER_NAMES = ("text", "rules", "classifier")
PathLike = str | os.PathLike[str]


def load_reader(
    name: str | Sequence[str] = "text",
    *,
    rules: PathLike | Sequence[PathLike] | None = None,
    classifier: PathLike | None = None,
    fine: bool = False,
    sentences: bool = False,
) -> Reader:
    """Load a reader by name, or several merged, in which the first to measure a score gives it.

    `rules` names files that add to the built-in rules. `classifier` is a folder or a Hugging Face
    name to use in place of the shipped model. `fine` fills `fine_emotions`, and `sentences`
    fills `sentences`.
    """
    names = list(dict.fromkeys(n.lower() for n in ([name] if isinstance(name, str) else name)))
    if unknown := [n for n in names or [""] if n not in READER_NAMES]:
        raise ConfigError(f"Unknown reader '{unknown[0]}'. Choose among {', '.join(READER_NAMES)}.")
    parts = [part for n in names for part in (("classifier", "rules") if n == "text" else (n,))]
    for option, given, needed in (
        ("rules", rules, "rules"),
        ("classifier", classifier, "classifier"),
        ("fine", fine, "classifier"),
    ):
        if given and needed not in parts:
            raise ConfigError(f"--{option} has no effect here. Use the text or {needed} reader.")

    # Each reader is imported only when it is asked for, which keeps `import affectscope` light.
    loaded: list[Reader] = []
    for part in dict.fromkeys(parts):
        if part == "rules":
            from affectscope.rules.reader import RulesReader

            files = [rules] if isinstance(rules, str | os.PathLike) else rules or ()
            loaded.append(RulesReader(files))
        else:
            from affectscope.classifier.reader import ClassifierReader

            loaded.append(ClassifierReader.load(classifier, fine=fine))
    reader = loaded[0] if len(loaded) == 1 else MergedReader("+".join(names), loaded)
    return SentenceReader(reader) if sentences else reader


def read(text: str, *, role: str | None = None) -> Reading:
    """Read one text with the default reader, which is loaded on the first call."""
    return _default_reader().read(text, role=role)


@functools.cache
def _default_reader() -> Reader:
    return load_reader()


class MergedReader(Reader):
    """Each score, with its evidence, comes from the first reader that measures it."""

    _VERSION = "1"  # part of the fingerprint: raise it when `_merge` changes

    def __init__(self, name: str, readers: Sequence[Reader]) -> None:
        self.name = name
        self.fingerprint = fingerprint(self._VERSION, *(reader.fingerprint for reader in readers))
        self._readers = readers

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return self._merge([reader.read(text, role=role) for reader in self._readers])

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        copies = zip(self._readers, tee(turns, len(self._readers)), strict=True)
        streams = [reader.read_turns(copy) for reader, copy in copies]
        return map(self._merge, zip(*streams, strict=True))

    def _merge(self, readings: Sequence[Reading]) -> Reading:
        scored = [reading for reading in readings if not reading.unscored]
        if not scored:
            return Reading(self.name, self.fingerprint, unscored=readings[0].unscored)
        lead = next((reading for reading in scored if reading.emotions), scored[0])
        merged = Reading(
            self.name,
            self.fingerprint,
            intensity=lead.intensity,
            confidence=lead.confidence,
            emotion=lead.emotion,
            emotions=lead.emotions,
            fine_emotions=lead.fine_emotions,
        )
        for reading in scored:
            taken = {*merged.dimensions, *merged.tone}
            merged.evidence += [item for item in reading.evidence if item.score not in taken]
            merged.dimensions = reading.dimensions | merged.dimensions
            merged.tone = reading.tone | merged.tone
            merged.concepts = reading.concepts | merged.concepts
            merged.patterns += reading.patterns
        return merged


class SentenceReader(Reader):
    """Adds a reading of each sentence, taken by itself, to another reader's."""

    def __init__(self, reader: Reader) -> None:
        self.name = reader.name
        self.fingerprint = reader.fingerprint
        self._reader = reader

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return self._with_sentences(Turn(text, role), self._reader.read(text, role=role))

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        ours, theirs = tee(turns)
        return map(self._with_sentences, ours, self._reader.read_turns(theirs))

    def _with_sentences(self, turn: Turn, reading: Reading) -> Reading:
        from affectscope.prose.markup import blank_markup
        from affectscope.prose.sentences import sentence_spans

        if reading.unscored:
            return reading
        prose = blank_markup(turn.text)
        spans = list(sentence_spans(prose))
        parts = self._reader.read_turns(Turn(prose[start:end], turn.role) for start, end in spans)
        for (start, end), part in zip(spans, parts, strict=True):
            part.patterns = [
                p._replace(start=p.start + start, end=p.end + start) for p in part.patterns
            ]
            part.evidence = [
                e._replace(start=e.start + start, end=e.end + start) for e in part.evidence
            ]
            reading.sentences.append(Part(start, end, part))
        return reading
