"""How the structure around a word changes its weight."""

from collections.abc import Mapping, Sequence

from affectscope.core.reading import DIMENSIONS

# A context is a set of these bits. The first name that applies labels the evidence.
CONTEXTS = (
    "sarcastic", "negated", "quoted", "overruled", "wished", "conditional", "conceded", "hedged",
    "intensified", "capitals", "elongated", "question", "technical",
    "after contrast", "exclaimed", "impersonal", "about self",
)  # fmt: skip
(
    SARCASTIC, NEGATED, QUOTED, OVERRULED, WISHED, CONDITIONAL, CONCEDED, HEDGED,
    INTENSIFIED, CAPITALS, ELONGATED, QUESTION, TECHNICAL,
    AFTER_CONTRAST, EXCLAIMED, IMPERSONAL, ABOUT_SELF,
) = (1 << bit for bit in range(len(CONTEXTS)))  # fmt: skip

VALENCE = DIMENSIONS.index("valence")
SELF_WORTH = DIMENSIONS.index("self_worth")
NO_WEIGHTS = (0.0,) * len(DIMENSIONS)

# For each context and dimension: the factor on a positive weight, then on a negative one.
Factors = Mapping[str, Sequence[float]]
# The label for the evidence, and the change to each dimension, by index.
Effect = tuple[str, tuple[tuple[int, float], ...]]


class Unit(dict[int, Effect]):
    """A word, phrase or construction with weights. `unit[context]` is its effect there."""

    __slots__ = ("factors", "label", "name", "settled", "weights")

    def __init__(
        self, name: str, weights: Sequence[float], factors: Factors, label: str, settled: int = 0
    ) -> None:
        self.name = name
        self.weights = weights
        self.factors = factors
        self.label = label
        self.settled = settled  # contexts that the weights already take into account

    def __missing__(self, context: int) -> Effect:
        weights = list(self.weights)
        label = None
        remaining = context | self.settled
        while remaining:
            bit = remaining & -remaining
            remaining ^= bit
            name = CONTEXTS[bit.bit_length() - 1]
            if label is None and bit < AFTER_CONTRAST:
                label = name
            if not bit & self.settled:
                factors = self.factors[name]
                for dimension, weight in enumerate(self.weights):
                    if weight:
                        weights[dimension] *= factors[2 * dimension + (weight < 0)]
        if not (context | self.settled) & ABOUT_SELF:
            weights[SELF_WORTH] = 0.0
        moves = tuple([move for move in enumerate(weights) if move[1]])
        self[context] = effect = (label if label and self.label == "word" else self.label, moves)
        return effect
