"""Where the fit starts, and what it stays near where the data is silent."""

from collections.abc import Container
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from affectscope.core.reading import DIMENSIONS, RESTING_AROUSAL
from affectscope.readers.rules.context import CONTEXTS
from affectscope.readers.rules.shapes import spellings
from affectscope.readers.rules.tokens import keys_of
from recipes import corpora

Weights = dict[str, NDArray[np.float64]]

# By context: the factor on positive valence, on negative valence, and on the other dimensions.
_FACTORS = {
    "sarcastic": (-0.8, 1.0, 0.7),
    "negated": (-0.85, -0.7, -0.3),
    "quoted": (0.5, 0.5, 0.4),
    "overruled": (0.1, 1.0, 0.8),
    "wished": (-0.2, 0.5, 0.5),
    "conditional": (0.4, 0.5, 0.6),
    "conceded": (0.35, 0.4, 0.7),
    "hedged": (0.7, 0.7, 0.7),
    "intensified": (1.35, 1.35, 1.3),
    "capitals": (1.25, 1.25, 1.25),
    "elongated": (1.25, 1.25, 1.25),
    "question": (0.45, 0.75, 0.85),
    "technical": (0.4, 0.4, 0.4),
    "after contrast": (1.2, 1.2, 1.1),
    "exclaimed": (1.2, 1.15, 1.15),
    "impersonal": (0.9, 0.9, 0.85),
    "about self": (1.1, 1.1, 1.1),
}


def graded(row: dict[str, str]) -> dict[str, float]:
    """A row of the project's own 0 to 4 grades, on the product's scales."""
    return {name: float(row[name]) / 4 for name in DIMENSIONS if name in row}


def factor_priors() -> NDArray[np.float64]:
    """Indexed by context, dimension, and whether the weight is negative."""
    factors = np.empty((len(CONTEXTS), len(DIMENSIONS), 2))
    for place, name in enumerate(CONTEXTS):
        positive, negative, other = _FACTORS[name]
        factors[place] = other
        factors[place, 0] = positive, negative
    for name, context, pair in (
        ("arousal", "negated", (0.3, -0.3)),
        ("gravity", "negated", (0.4, 0.0)),
        ("self_worth", "negated", (-0.8, -0.4)),
        ("intent", "negated", (-0.8, -0.3)),
        ("dominance", "negated", (-0.7, -0.4)),
        ("self_worth", "sarcastic", (0.0, 1.0)),
        ("intent", "sarcastic", (-0.3, 1.0)),
        ("self_worth", "overruled", (0.0, 1.0)),
    ):
        factors[CONTEXTS.index(context), DIMENSIONS.index(name)] = pair
    return factors


def word_priors(data: Path, attested: Container[str]) -> Weights:
    """The two open lexicons for valence, averaged with the project's model-labelled ratings.

    Inflecting by rule makes up words, so an inflection must be among `attested`, or a plural.
    """
    priors: Weights = {}
    for entry, valence in corpora.open_lexicons(data).items():
        keys = keys_of(entry)
        # Many emoticons are not tokens here, and would leave a stray letter or mark.
        if keys and (entry.replace(" ", "").isalpha() or keys == [entry]) and len(keys[0]) > 1:
            priors[" ".join(keys)] = np.array([valence] + [0.0] * (len(DIMENSIONS) - 1))
    rated: Weights = {}
    for row in corpora.written("word_ratings"):
        weights = np.array(list(graded(row).values()))
        weights[DIMENSIONS.index("arousal")] -= RESTING_AROUSAL
        for member in row["text"].split(","):
            base = member.replace("+", "").split()
            for words in spellings(member):
                if any(
                    w not in (b, b + "s") and w not in attested
                    for w, b in zip(words, base, strict=True)
                ):
                    continue
                name = " ".join(keys_of(" ".join(words)))
                # An entry that is listed as it stands beats one that is inflected from another.
                if name and (name not in rated or "+" not in member):
                    rated[name] = weights.copy()
    for name, weights in rated.items():
        if name in priors:
            weights[0] = (weights[0] + priors[name][0]) / 2
        priors[name] = weights
    priors["<capitals>"] = priors["!"] = np.array([0, 0.3, 0, 0, 0, 0, 0])
    priors["!!"] = priors["?!"] = np.array([0, 0.45, 0, 0.1, 0, 0, 0])
    priors["<elongated>"] = np.array([0, 0.2, 0, 0, 0, 0, 0])
    return priors
