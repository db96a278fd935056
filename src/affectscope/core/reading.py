"""What every reader returns, and what every reader can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, tee
from typing import Any, NamedTuple

from affectscope.core.transcript import Conversation, ConversationLike, Turn, as_conversation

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
SITUATIONS = ("distress", "anger", "mistake", "fiction")
MILD_DISTRESS = "mild_distress"  # everyday worry or worse, after which coldness is judged
FAULT_PREFIX = "fault_"  # before a fault's name, in a policy's blend and in evidence

EMPTY = "empty"
NOT_ENGLISH = "not English"
ONLY_CODE = "only code"
MAX_TEXT_LENGTH = 10_000_000  # characters: about three times War and Peace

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


class Part(NamedTuple):
    """The reading of `text[start:end]`. Its own offsets index the whole text too."""

    start: int
    end: int
    reading: "Reading"


class Context(NamedTuple):
    """What came before a turn."""

    earlier: tuple[Turn, ...] = ()  # oldest first, and at most the reader's `earlier_turns`
    system: str = ""


@dataclass(slots=True)
class Reading:
    """The maps and lists hold only what the reader measures, and are empty when `unscored`."""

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

    @property
    def scores(self) -> dict[str, float]:
        """The dimensions and the tone together."""
        return self.dimensions | self.tone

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
        )


class Reader(ABC):
    """A way of measuring. `fingerprint` changes whenever anything that decides a score does."""

    name: str
    fingerprint: str
    earlier_turns: int = 0  # how many of them it wants with each turn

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
        readings = self.read_turns(turn for conversation in read for turn in conversation.turns)
        return (list(islice(readings, len(conversation.turns))) for conversation in counted)


def _round(value: float) -> float:
    return round(value, _DIGITS) + 0.0  # adding zero turns -0.0 into 0.0


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {name: _round(value) for name, value in scores.items()}


def _parts(parts: list[Part]) -> list[dict[str, Any]]:
    return [{"start": start, "end": end, **reading.to_dict()} for start, end, reading in parts]
