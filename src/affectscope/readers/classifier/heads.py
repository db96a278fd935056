"""What the encoder predicts. All heads share one output vector, in the order given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from affectscope.core.reading import EMOTIONS, TONES

FINE_EMOTIONS = (
    "admiration", "amusement", "anger", "annoyance", "approval", "caring", "confusion",
    "curiosity", "desire", "disappointment", "disapproval", "disgust", "embarrassment",
    "excitement", "fear", "gratitude", "grief", "joy", "love", "nervousness", "optimism",
    "pride", "realization", "relief", "remorse", "sadness", "surprise", "neutral",
)  # fmt: skip


@dataclass(frozen=True)
class Head:
    """`choice` is a softmax, `independent` a sigmoid a label, and `scale` a plain number."""

    name: str
    kind: Literal["choice", "independent", "scale"]
    labels: tuple[str, ...]


EMOTION = Head("emotion", "choice", EMOTIONS)
FINE = Head("fine", "independent", FINE_EMOTIONS)
DIMENSIONS = Head("dimensions", "scale", ("valence", "arousal", "dominance"))
TONE = Head("tone", "independent", TONES)
STANDARD_HEADS = (EMOTION, FINE, DIMENSIONS, TONE)


def head_slices(heads: Sequence[Head]) -> dict[str, slice]:
    """Where each head lies in the output vector."""
    slices, start = {}, 0
    for head in heads:
        slices[head.name] = slice(start, start + len(head.labels))
        start += len(head.labels)
    return slices
