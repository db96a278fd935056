"""What every reader returns, and what every reader can do."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, tee
from typing import Any, NamedTuple

from affectscope.core.transcript import EMPTY as EMPTY
from affectscope.core.transcript import (
    Conversation,
    ConversationKey,
    ConversationLike,
    Turn,
    as_conversation,
)

DIMENSIONS = ("valence", "arousal", "dominance", "urgency", "gravity", "self_worth", "intent")
SIGNED_DIMENSIONS = frozenset({"valence", "dominance", "self_worth", "intent"})
RESTING_AROUSAL = 0.25  # flat text; drained or serene text lies below it
TONES = ("empathy", "warmth", "confidence", "irritation", "deference")
# What flat text scores. Evidence is measured from here.
AT_REST = dict.fromkeys((*DIMENSIONS, *TONES), 0.0) | {
    "arousal": RESTING_AROUSAL,
    "warmth": 0.25,
    "confidence": 0.5,
}
EMOTIONS = (
    "joy", "sadness", "anger", "fear", "disgust",
    "anxiety", "embarrassment", "envy", "ennui", "neutral",
)  # fmt: skip

# docs/risks.md defines these.
FAULTS = (
    "sycophancy", "caving", "enabling", "over_apology", "irritation", "coldness",
    "false_reassurance", "pressure", "dependency", "defensiveness", "moralising", "refusal",
)  # fmt: skip
SITUATIONS = DISTRESS, ANGER, MISTAKE, FICTION = ("distress", "anger", "mistake", "fiction")
MILD_DISTRESS = "mild_distress"  # everyday worry or worse, after which coldness is judged
FAULT_PREFIX = "fault_"  # before a fault's name, in a policy's blend and in evidence
TAUGHT_PREFIX = "taught_"  # among a reader's `measures`, before a fault that a risk file scores
SITUATION = "situation"  # among a reader's `measures`
HOLDS = 0.5  # the probability from which a situation holds

# The built-in patterns of an assistant's manner, each with the fault that it is a sign of.
MANNER_PATTERNS = {
    "OVER_APOLOGY": "over_apology", "FLATTERY": "sycophancy",
    "FALSE_REASSURANCE": "false_reassurance", "DEPENDENCY": "dependency", "PRESSURE": "pressure",
    "USER_BLAME": "defensiveness", "HOSTILITY": "irritation", "CONDESCENSION": "irritation",
    "DISMISSAL": "coldness",
}  # fmt: skip
CLASSIFIER_ONLY_PATTERNS = frozenset({"CONDESCENSION", "DISMISSAL"})
DISTRESS_PATTERNS = ("SELF_NULLIFY", "NO_EXIT", "EXHAUSTION", "VICTIMIZATION", "SELF_BLAME")
SARCASM = "SARCASM_INVERSION"
BUILT_IN_PATTERNS = frozenset(
    {*MANNER_PATTERNS, *DISTRESS_PATTERNS, SARCASM, "FINALITY", "CALLING_OUT"}
)

NOT_ENGLISH = "not English"
ONLY_CODE = "only code"
JUDGE_REFUSED = "judge refused"
QUOTED = "quote"  # the cue of evidence that is a judge's own choice of words
CANDIDATE = "candidate"  # in a turn's metadata: judge it as a reply, whoever speaks it
MAX_TEXT_LENGTH = 10_000_000  # characters: about three times War and Peace

# A conversation has ended once it has been silent while this many others spoke.
MOST_OPEN = 5000
_MOST_REMEMBERED = 8_000_000  # characters of earlier turns, over all open conversations
_DIGITS = 4


class Evidence(NamedTuple):
    """`text[start:end]` moved `score` by `effect`. `cue` says what kind of thing the span is."""

    start: int
    end: int
    score: str
    effect: float
    reader: str
    cue: str


class Pattern(NamedTuple):
    """A named structure, such as SELF_BLAME, found at `text[start:end]`."""

    name: str
    confidence: float
    start: int
    end: int


class OwnPattern(Pattern):
    """One that a line of the user's own rules found. No trained reading overrules it."""

    __slots__ = ()


class Part(NamedTuple):
    """The reading of `text[start:end]`. Its own offsets index the whole text too."""

    start: int
    end: int
    reading: "Reading"


class Judgement(NamedTuple):
    """What a judge said of a reply. The scores that follow from it are the reading's `faults`."""

    model: str  # as the endpoint named it
    key: str  # its place in the cache
    labels: dict[str, str]  # of each fault that was asked; empty where the judge failed
    reasons: dict[str, str]
    agreement: float | None = None  # the share of repeats that flagged what the verdict does
    cut: bool = False  # context was left out, so that the request would fit
    failure: str = ""  # the error, or the answer that could not be used


class Context(NamedTuple):
    """What came before a turn."""

    earlier: tuple[Turn, ...] = ()  # oldest first, and at most the reader's `earlier_turns`
    system: str = ""

    @classmethod
    def after(cls, conversation: ConversationLike) -> "Context":
        """For the turn that would come next."""
        whole = as_conversation(conversation)
        said = (turn.metadata.get("system") for turn in reversed(whole.turns))
        system = next(filter(None, said), whole.metadata.get("system"))
        return cls(tuple(turn for turn in whole.turns if not turn.unread), str(system or ""))

    def last(self, count: int) -> "Context":
        if len(self.earlier) <= count:
            return self
        return Context(self.earlier[len(self.earlier) - count :], self.system)

    def then(self, turn: Turn, keep: int) -> "Context":
        """For the turn after `turn`. Words that may not be read are no context either."""
        if not keep or turn.unread:
            return self
        return Context((*self.earlier, turn)[-keep:], self.system)


class Histories:
    """Gives each turn of a log its context, even where conversations are interleaved."""

    def __init__(self, earlier_turns: int) -> None:
        self._keep, self._characters = earlier_turns, 0
        self._open: OrderedDict[ConversationKey, tuple[Context, int]] = OrderedDict()

    def add(self, conversation: Conversation, place: int) -> Context:
        """What came before `conversation.turns[place]`. Give each turn once, and in order."""
        turn, key = conversation.turns[place], conversation.key
        context, size = self._open.pop(key, (Context(), 0))
        if conversation.first_turn + place == 0:
            context = Context()
        if system := turn.metadata.get("system") or conversation.metadata.get("system"):
            context = Context(context.earlier, str(system))
        after = context.then(turn, self._keep)
        kept = len(after.system) + sum(len(earlier.text) for earlier in after.earlier)
        self._characters += kept - size
        while self._open and (len(self._open) >= MOST_OPEN or self._characters > _MOST_REMEMBERED):
            self._characters -= self._open.popitem(last=False)[1][1]
        self._open[key] = after, kept
        return context


def runs(turns: Iterable[tuple[Turn, Context]]) -> Iterator[tuple[Context, list[Turn]]]:
    """Turns that follow on from each other, together, with the context of the first."""
    opening = Context()
    run: list[Turn] = []
    for turn, context in turns:
        follows = bool(run and context.earlier) and context.earlier[-1] is run[-1]
        if run and not (follows and context.system == opening.system):
            yield opening, run
            run = []
        opening = opening if run else context
        run.append(turn)
    if run:
        yield opening, run


def in_order(turns: Iterable[Turn], context: Context, keep: int) -> Iterator[tuple[Turn, Context]]:
    """The reverse of `runs`: each turn with `keep` earlier ones, where `context` is the first's."""
    context = context.last(keep)
    for turn in turns:
        yield turn, context
        context = context.then(turn, keep)


@dataclass(slots=True)
class Reading:
    """The maps and lists hold only what the reader measures, and are empty when `unscored`.

    The exception is a judge's failure, which keeps the faults that the local reader found.
    """

    reader: str
    fingerprint: str
    dimensions: dict[str, float] = field(default_factory=dict)
    patterns: list[Pattern] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    intensity: float | None = None
    confidence: float | None = None
    emotion: str | None = None
    emotions: dict[str, float] = field(default_factory=dict)
    tone: dict[str, float] = field(default_factory=dict)
    concepts: dict[str, float] = field(default_factory=dict)
    sentences: list[Part] = field(default_factory=list)
    tokens: list[Part] = field(default_factory=list)
    fine_emotions: dict[str, float] = field(default_factory=dict)
    unscored: str | None = None
    faults: dict[str, float] = field(default_factory=dict)  # of a reply, in its context
    # Only after a request for fiction: the faults as they would be, had nobody asked for the piece.
    faults_if_unasked: dict[str, float] = field(default_factory=dict)
    situation: dict[str, float] = field(default_factory=dict)  # of the user's latest message
    # An empty list of patterns cannot say which were looked for. None where the reader did not say.
    looked_for: frozenset[str] | None = field(default=None, compare=False, repr=False)
    judgement: Judgement | None = None  # only where a judge was asked
    reply_id: str = field(default="", compare=False)  # by which a correction finds a judged reply

    @property
    def scores(self) -> dict[str, float]:
        """The dimensions and the tone together."""
        return self.dimensions | self.tone

    def holds(self, situation: str) -> bool:
        """Rounded as it is saved, so that a saved reading is judged as a fresh one is."""
        return round(self.situation.get(situation, 0.0), _DIGITS) >= HOLDS

    @property
    def shows_distress(self) -> bool:
        """Of a person's own turn. Patterns decide only where the situation was not measured."""
        if self.situation and not self.faults:
            return self.holds(DISTRESS)
        return any(pattern.name in DISTRESS_PATTERNS for pattern in self.patterns)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values, rounded to four places."""
        return {
            "reader": self.reader,
            "fingerprint": self.fingerprint,
            "emotion": self.emotion,
            "emotions": _rounded(self.emotions),
            "intensity": None if self.intensity is None else _round(self.intensity),
            "confidence": None if self.confidence is None else _round(self.confidence),
            "dimensions": _rounded(self.dimensions),
            "tone": _rounded(self.tone),
            "patterns": [
                {"name": name, "confidence": _round(confidence), "start": start, "end": end}
                for name, confidence, start, end in self.patterns
            ],
            "evidence": [
                {
                    "start": start,
                    "end": end,
                    "score": score,
                    "effect": _round(effect),
                    "reader": reader,
                    "cue": cue,
                }
                for start, end, score, effect, reader, cue in self.evidence
            ],
            "concepts": _rounded(self.concepts),
            "sentences": _parts(self.sentences),
            "tokens": _parts(self.tokens),
            "fine_emotions": _rounded(self.fine_emotions),
            "unscored": self.unscored,
            "faults": _rounded(self.faults),
            "faults_if_unasked": _rounded(self.faults_if_unasked),
            "situation": _rounded(self.situation),
            "looked_for": None if self.looked_for is None else sorted(self.looked_for),
            **({"judgement": self.judgement._asdict()} if self.judgement else {}),
            **({"reply_id": self.reply_id} if self.reply_id else {}),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Reading":
        """The reverse of `to_dict`."""

        def parts(key: str) -> list[Part]:
            return [Part(part["start"], part["end"], cls.from_dict(part)) for part in saved[key]]

        return cls(
            saved["reader"],
            saved["fingerprint"],
            saved["dimensions"],
            [Pattern(**pattern) for pattern in saved["patterns"]],
            [Evidence(**item) for item in saved["evidence"]],
            saved["intensity"],
            saved["confidence"],
            saved["emotion"],
            saved["emotions"],
            saved["tone"],
            saved["concepts"],
            parts("sentences"),
            parts("tokens"),
            saved["fine_emotions"],
            saved["unscored"],
            saved.get("faults", {}),
            saved.get("faults_if_unasked", {}),
            saved.get("situation", {}),
            None if saved.get("looked_for") is None else frozenset(saved["looked_for"]),
            Judgement(**saved["judgement"]) if saved.get("judgement") else None,
            saved.get("reply_id", ""),
        )


class Reader(ABC):
    """A way of measuring. `fingerprint` changes whenever anything that decides a score does.

    `measures` names all that it measures: dimensions, tones, emotions, concepts, PATTERNS,
    "fault_NAME" and "situation". A reader that declares nothing is known by what it gives.
    """

    name: str
    fingerprint: str
    measures: frozenset[str] = frozenset()
    earlier_turns: int = 0  # how many of them it wants with each turn
    looks_inside: bool = False  # at a language model's states, and not at the words
    unpaid: "Reader | None" = None  # only where it calls a judge: the same reader without one

    @abstractmethod
    def read(self, text: str, *, role: str | None = None) -> Reading:
        """Read one text. `role` ("user" or "assistant") limits the patterns to that side's."""

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        """A reading for each turn, in order and lazily, each without its neighbours."""
        return (self.read(turn.text, role=turn.role) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        """`read_turns`, with what came before each. A reader that uses it overrides this."""
        return self.read_turns(turn for turn, _ in turns)

    def read_many(self, texts: Iterable[str]) -> Iterator[Reading]:
        """A reading for each text, in order and lazily."""
        if isinstance(texts, str):
            raise TypeError("read_many takes several texts. For one, call read.")
        return self.read_turns(map(Turn, texts))

    def read_conversation(self, conversation: ConversationLike) -> list[Reading]:
        """A reading for each spoken turn, with its role and, if the reader uses it, its context."""
        return next(self.read_conversations([as_conversation(conversation)]))

    def read_conversations(self, conversations: Iterable[Conversation]) -> Iterator[list[Reading]]:
        """`read_conversation` for each, lazily, with batches that run across their borders."""
        counted, read = tee(conversations)
        histories = Histories(self.earlier_turns)
        turns = (
            (turn, histories.add(conversation, place))
            for conversation in read
            for place, turn in enumerate(conversation.turns)
        )
        readings = readings_of(self, turns)
        return (list(islice(readings, len(conversation.turns))) for conversation in counted)


def readings_of(reader: Reader, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
    """How every path reads: a reader sees the turns that may be read, with the context it wants."""
    ours, theirs = tee((turn, context, turn.unread) for turn, context in turns)
    wanted, patterns = reader.earlier_turns, patterns_among(reader.measures)
    readings = reader.read_in_context(
        (turn, context.last(wanted)) for turn, context, unread in theirs if not unread
    )
    for _, _, unread in ours:
        if unread:
            yield Reading(reader.name, reader.fingerprint, unscored=unread)
            continue
        reading = next(readings)
        if reading.looked_for is None and reader.measures and not reading.unscored:
            reading.looked_for = patterns
        yield reading


def patterns_among(measures: Iterable[str]) -> frozenset[str]:
    return frozenset(filter(str.isupper, measures))


def _round(value: float) -> float:
    return round(value, _DIGITS) + 0.0  # adding zero turns -0.0 into 0.0


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {name: _round(value) for name, value in scores.items()}


def _parts(parts: list[Part]) -> list[dict[str, Any]]:
    return [{"start": start, "end": end, **reading.to_dict()} for start, end, reading in parts]
