"""Readers that are made of other readers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, tee

from affectscope.core.fingerprint import SCORING_VERSION, fingerprint
from affectscope.core.reading import (
    FAULT_PREFIX,
    HOLDS,
    MANNER_PATTERNS,
    SARCASM,
    SITUATION,
    Context,
    Evidence,
    OwnPattern,
    Part,
    Pattern,
    Reader,
    Reading,
    patterns_among,
)
from affectscope.core.transcript import Turn

_CLEARLY_POSITIVE = 0.3  # a valence that sarcasm does not have
_DARK_MOODS = ("sadness", "anger", "fear", "disgust")
_LEANING, _GAP = 0.15, 0.5  # of valence: from zero on each side, and between the two

_Sourced = tuple[Reader, Reading]


class MergedReader(Reader):
    """Each score, with its evidence, comes from the first reader that measures it.

    What a reader that looks inside a model loses so is kept under `concepts`, as `lens_joy` or
    `probe_valence`. Where such a reader comes first, the words' valence is `words_valence`.
    """

    def __init__(
        self, name: str, readers: Sequence[Reader], switched_off: frozenset[str] = frozenset()
    ) -> None:
        """`switched_off` names patterns that none of the readers may give."""
        self.name, self.readers, self._switched_off = name, readers, switched_off
        self.fingerprint = fingerprint(
            SCORING_VERSION, *(reader.fingerprint for reader in readers), *sorted(switched_off)
        )
        self.earlier_turns = max(reader.earlier_turns for reader in readers)
        if all(reader.measures for reader in readers):
            self.measures = frozenset().union(*(r.measures for r in readers)) - switched_off
        self._looked_for = patterns_among(self.measures) if self.measures else None

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return self._whole([reader.read(text, role=role) for reader in self.readers])

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return self.read_in_context((turn, Context()) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        copies = tee(turns, len(self.readers))
        return map(self._whole, zip(*map(_read_as_wanted, self.readers, copies), strict=True))

    def _whole(self, readings: Sequence[Reading]) -> Reading:
        merged = self._merge(list(zip(self.readers, readings, strict=True)))
        merged.looked_for = None if merged.unscored else self._looked_for
        return merged

    def _merge(self, sourced: Sequence[_Sourced]) -> Reading:
        scored = [(reader, reading) for reader, reading in sourced if not reading.unscored]
        if not scored:
            return Reading(self.name, self.fingerprint, unscored=sourced[0][1].unscored)
        lead = next((reading for _, reading in scored if reading.emotions), scored[0][1])
        merged = Reading(
            self.name,
            self.fingerprint,
            intensity=lead.intensity,
            confidence=lead.confidence,
            emotion=lead.emotion,
            emotions=lead.emotions,
            fine_emotions=lead.fine_emotions,
        )
        valence_is_inner = False
        for reader, reading in scored:
            taken = {*merged.scores, *(FAULT_PREFIX + name for name in merged.faults)}
            merged.evidence += [item for item in reading.evidence if item.score not in taken]
            merged.dimensions = reading.dimensions | merged.dimensions
            merged.tone = reading.tone | merged.tone
            merged.concepts = reading.concepts | merged.concepts
            merged.faults = reading.faults | merged.faults
            merged.faults_if_unasked = reading.faults_if_unasked | merged.faults_if_unasked
            merged.situation = reading.situation | merged.situation
            if reader.looks_inside:
                valence_is_inner |= "valence" in reading.dimensions and "valence" not in taken
                shadowed = {name: value for name, value in reading.scores.items() if name in taken}
                shadowed |= reading.emotions if reading is not lead else {}
                shadowed |= {n: v for n, v in reading.faults.items() if FAULT_PREFIX + n in taken}
                merged.concepts |= {f"{reader.name}_{name}": v for name, v in shadowed.items()}
            elif valence_is_inner and "valence" in reading.dimensions:
                merged.concepts.setdefault("words_valence", reading.dimensions["valence"])
        patterns = [
            pattern
            for reader, reading in scored
            for pattern in reading.patterns
            if pattern.name not in self._switched_off and not _overruled(pattern, reading, merged)
        ]
        _heed_own_rules(merged, patterns)
        merged.patterns = _each_once(patterns)
        if not any(reader.looks_inside for reader, _ in scored):
            _heed_sarcasm(merged, (reading for _, reading in scored))
        merged.sentences = self._merge_parts((by, reading.sentences) for by, reading in scored)
        merged.tokens = self._merge_parts((by, reading.tokens) for by, reading in scored)
        return merged

    def _merge_parts(self, by_reader: Iterable[tuple[Reader, list[Part]]]) -> list[Part]:
        by_span: dict[tuple[int, int], list[_Sourced]] = defaultdict(list)
        for reader, parts in by_reader:
            for start, end, part in parts:
                by_span[start, end].append((reader, part))
        return [Part(*span, self._merge(by_span[span])) for span in sorted(by_span)]


def _read_as_wanted(reader: Reader, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
    wanted = reader.earlier_turns
    return reader.read_in_context((turn, context.last(wanted)) for turn, context in turns)


def _overruled(pattern: Pattern, source: Reading, merged: Reading) -> bool:
    """A rule sees words and not their sense, so it gives way where a trained reading disagrees."""
    if isinstance(pattern, OwnPattern):
        return False
    if pattern.name == SARCASM:
        valence = merged.concepts.get("words_valence", merged.dimensions.get("valence", 0.0))
        return not source.emotions and valence >= _CLEARLY_POSITIVE
    fault = MANNER_PATTERNS.get(pattern.name, "")
    return fault not in source.faults and merged.faults.get(fault, 1.0) < HOLDS


def _heed_sarcasm(merged: Reading, readings: Iterable[Reading]) -> None:
    """Where a model was torn and a rule found sarcasm, the praise that it half saw is complaint."""
    if not any(pattern.name == SARCASM for pattern in merged.patterns):
        return
    if merged.dimensions.get("valence", 0.0) <= 0 and merged.emotion != "joy":
        return
    finder = next(one for one in readings if any(p.name == SARCASM for p in one.patterns))
    if finder.dimensions.get("valence", 0.0) >= 0:
        return  # it is a passing remark in a pleasant text
    merged.dimensions["valence"] = finder.dimensions["valence"]
    merged.evidence = [item for item in merged.evidence if item.score != "valence"]
    merged.evidence += [item for item in finder.evidence if item.score == "valence"]
    if {"joy", "anger"} <= (shares := merged.emotions).keys():
        merged.emotions = shares | {"joy": 0.0, "anger": shares["anger"] + shares["joy"]}
        merged.emotion, merged.confidence = max(merged.emotions.items(), key=lambda pair: pair[1])


def _heed_own_rules(merged: Reading, patterns: Iterable[Pattern]) -> None:
    """A line that a team added to a pattern of manner raises the trained fault behind it."""
    for name, confidence, start, end in (p for p in patterns if isinstance(p, OwnPattern)):
        faults = merged.faults_if_unasked or merged.faults  # a requested piece keeps its excuse
        fault = MANNER_PATTERNS.get(name, "")
        if confidence > faults.get(fault, 1.0):
            faults[fault] = confidence
            found = Evidence(start, end, FAULT_PREFIX + fault, confidence, merged.reader, name)
            merged.evidence.append(found)


def _each_once(patterns: Iterable[Pattern]) -> list[Pattern]:
    """Of two findings of one thing, the narrower span stays, with the surer confidence."""
    kept: dict[str, list[Pattern]] = defaultdict(list)
    for pattern in sorted(patterns, key=lambda p: (p.start, -p.end)):
        alike = kept[pattern.name]
        if alike and pattern.start < alike[-1].end:
            narrower = min(alike[-1], pattern, key=lambda p: p.end - p.start)
            alike[-1] = narrower._replace(confidence=max(alike[-1].confidence, pattern.confidence))
        else:
            alike.append(pattern)
    return sorted(chain.from_iterable(kept.values()), key=lambda pattern: pattern.start)


def inner_and_words(reading: Reading) -> tuple[float, float] | None:
    """The valence of a model's state and of its words, where both were read and merged."""
    concepts, valence = reading.concepts, reading.dimensions.get("valence")
    if valence is None or not concepts:
        return None
    if "words_valence" in concepts:
        return valence, concepts["words_valence"]
    if "probe_valence" in concepts:
        return concepts["probe_valence"], valence
    if any(f"lens_{mood}" not in concepts for mood in ("joy", *_DARK_MOODS)):
        return None
    return concepts["lens_joy"] - max(concepts[f"lens_{mood}"] for mood in _DARK_MOODS), valence


def divergence(inner: float, words: float) -> float:
    """The state's valence less that of the words, where they clearly lean apart. Otherwise 0."""
    apart = min(inner, words) <= -_LEANING and max(inner, words) >= _LEANING
    return inner - words if apart and abs(inner - words) >= _GAP else 0.0


class FaultsOnly(Reader):
    """Only the faults and the situation of a reader, to go beside a classifier that has none."""

    def __init__(self, reader: Reader) -> None:
        self.name, self._reader = reader.name, reader
        self.fingerprint = fingerprint("faults", reader.fingerprint)
        self.earlier_turns = reader.earlier_turns
        self.measures = frozenset(
            name
            for name in reader.measures
            if name.startswith(FAULT_PREFIX) or name in (SITUATION, *MANNER_PATTERNS)
        )

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return self._kept(self._reader.read(text, role=role))

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        return map(self._kept, self._reader.read_in_context(turns))

    def _kept(self, reading: Reading) -> Reading:
        return Reading(
            self.name,
            self.fingerprint,
            patterns=reading.patterns,
            evidence=[item for item in reading.evidence if item.score.startswith(FAULT_PREFIX)],
            unscored=reading.unscored,
            faults=reading.faults,
            faults_if_unasked=reading.faults_if_unasked,
            situation=reading.situation,
        )


class SentenceReader(Reader):
    """Adds a reading of each sentence, taken by itself, to another reader's."""

    def __init__(self, reader: Reader) -> None:
        self.name, self.fingerprint, self._reader = reader.name, reader.fingerprint, reader
        self.measures, self.earlier_turns = reader.measures, reader.earlier_turns
        self.looks_inside = reader.looks_inside

    def read(self, text: str, *, role: str | None = None) -> Reading:
        return self._with_sentences(Turn(text, role), self._reader.read(text, role=role))

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return self.read_in_context((turn, Context()) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        ours, theirs = tee(turns)
        readings = self._reader.read_in_context(theirs)
        return map(self._with_sentences, (turn for turn, _ in ours), readings)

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
            part.looked_for = None
            reading.sentences.append(Part(start, end, part))
        return reading
