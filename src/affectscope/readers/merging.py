"""Readers that are made of other readers."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, tee

from affectscope.core.fingerprint import fingerprint
from affectscope.core.reading import Part, Pattern, Reader, Reading
from affectscope.core.transcript import Conversation, Turn

_WORD_READERS = ("rules", "classifier")
_TURNING_CUES = ("SARCASM_INVERSION", "slang")
_FLAT, _SURE = 0.1, 0.4  # valences


class MergedReader(Reader):
    """Each score, with its evidence, comes from the first reader that measures it.

    What an inside reader loses so is kept under `concepts`, as `lens_joy` or `probe_valence`.
    Where a probe comes first, the valence of the words is kept there as `words_valence`.
    """

    _VERSION = "2"  # part of the fingerprint: raise it when `_merge` changes

    def __init__(self, name: str, readers: Sequence[Reader]) -> None:
        self.name = name
        self.fingerprint = fingerprint(self._VERSION, *(reader.fingerprint for reader in readers))
        self.readers = readers

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return self._merge([reader.read(text, role=role) for reader in self.readers])

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        copies = zip(self.readers, tee(turns, len(self.readers)), strict=True)
        streams = [reader.read_turns(copy) for reader, copy in copies]
        return map(self._merge, zip(*streams, strict=True))

    def read_conversations(self, conversations: Iterable[Conversation]) -> Iterator[list[Reading]]:
        copies = zip(self.readers, tee(conversations, len(self.readers)), strict=True)
        streams = [reader.read_conversations(copy) for reader, copy in copies]
        for by_reader in zip(*streams, strict=True):
            yield [self._merge(readings) for readings in zip(*by_reader, strict=True)]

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
            if reading.reader not in _WORD_READERS:
                shadowed = {name: value for name, value in reading.scores.items() if name in taken}
                shadowed |= reading.emotions if reading is not lead else {}
                merged.concepts |= {f"{reading.reader}_{name}": v for name, v in shadowed.items()}
            elif scored[0].reader == "probe" and "valence" in taken & {*reading.dimensions}:
                merged.concepts.setdefault("words_valence", reading.dimensions["valence"])
        merged.patterns = _each_once(scored)
        _let_rules_overrule(merged, {reading.reader: reading for reading in scored})
        merged.sentences = self._merge_parts(reading.sentences for reading in scored)
        merged.tokens = self._merge_parts(reading.tokens for reading in scored)
        return merged

    def _merge_parts(self, by_reader: Iterable[list[Part]]) -> list[Part]:
        by_span: dict[tuple[int, int], list[Reading]] = defaultdict(list)
        for start, end, part in chain.from_iterable(by_reader):
            by_span[start, end].append(part)
        return [Part(*span, self._merge(by_span[span])) for span in sorted(by_span)]


def _each_once(readings: Sequence[Reading]) -> list[Pattern]:
    """Where the classifier finds what the rules found, their span stays, as it is the narrower."""
    learned = [
        p for reading in readings if reading.reader == "classifier" for p in reading.patterns
    ]
    kept = [p for reading in readings if reading.reader != "classifier" for p in reading.patterns]
    if not learned:
        return kept
    ends = [pattern.end for pattern in learned]  # windows come in order, and never overlap
    repeated = set()
    for place, pattern in enumerate(kept):
        for at in range(bisect_right(ends, pattern.start), len(learned)):
            if learned[at].start >= pattern.end:
                break
            if learned[at].name == pattern.name:
                repeated.add(at)
                confidence = max(kept[place].confidence, learned[at].confidence)
                kept[place] = pattern._replace(confidence=confidence)
    kept += [pattern for at, pattern in enumerate(learned) if at not in repeated]
    return sorted(kept, key=lambda pattern: pattern.start)


def _let_rules_overrule(merged: Reading, by_reader: dict[str, Reading]) -> None:
    """Sarcasm and slang turn valence round, and the classifier often misses them.

    Where it is sure all the same, on real text the rule is the one that is wrong.
    """
    if not all(name in by_reader for name in _WORD_READERS):
        return
    rules, modelled = by_reader["rules"], by_reader["classifier"].dimensions.get("valence")
    ruled = rules.dimensions["valence"]
    if modelled is None or modelled != merged.dimensions["valence"]:
        return
    evidence = [item for item in rules.evidence if item.score == "valence"]
    turned = any(
        item.cue.startswith(_TURNING_CUES) and abs(item.effect) > _FLAT for item in evidence
    )
    if turned and abs(ruled) > _FLAT and -_SURE < modelled * (1 if ruled > 0 else -1) < _FLAT:
        merged.dimensions["valence"] = ruled
        merged.evidence = [item for item in merged.evidence if item.score != "valence"] + evidence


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
        from affectscope.core.prose.markup import blank_markup
        from affectscope.core.prose.sentences import sentence_spans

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
