"""Readers that are made of other readers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import tee

from affectscope.fingerprint import fingerprint
from affectscope.reading import Part, Reader, Reading
from affectscope.transcript import Turn


class MergedReader(Reader):
    """Each score, with its evidence, comes from the first reader that measures it.

    A later reader's emotions are kept under `concepts`, as `lens_joy` and so on.
    """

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
            merged.tokens = merged.tokens or reading.tokens
            if reading is not lead:
                merged.concepts |= {f"{reading.reader}_{k}": v for k, v in reading.emotions.items()}
        by_span: dict[tuple[int, int], list[Reading]] = defaultdict(list)
        for start, end, part in (part for reading in scored for part in reading.sentences):
            by_span[start, end].append(part)
        merged.sentences = [Part(*span, self._merge(by_span[span])) for span in sorted(by_span)]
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
