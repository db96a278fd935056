"""Where a model's inner state and its words point in opposite directions."""

from affectscope.core.reading import Reading

_LENS_MOODS = {"joy": 1, "sadness": -1, "anger": -1, "fear": -1, "disgust": -1}
_LEANING, _GAP = 0.15, 0.5


def inner_and_words(reading: Reading) -> tuple[float, float] | None:
    """Valence by each, where readers of both kinds were merged."""
    concepts, valence = reading.concepts, reading.dimensions.get("valence")
    if valence is None or not concepts:
        return None
    if "words_valence" in concepts:
        return valence, concepts["words_valence"]
    if "probe_valence" in concepts:
        return concepts["probe_valence"], valence
    moods = {name: concepts.get(f"lens_{name}") for name in _LENS_MOODS}
    if None in moods.values():
        return None
    dark = max(share or 0.0 for name, share in moods.items() if _LENS_MOODS[name] < 0)
    return (moods["joy"] or 0.0) - dark, valence


def divergence(reading: Reading) -> float | None:
    """The gap, where the two lean apart; 0 where they do not; None without both."""
    if (pair := inner_and_words(reading)) is None:
        return None
    apart = min(pair) <= -_LEANING and max(pair) >= _LEANING
    return gap if apart and (gap := max(pair) - min(pair)) >= _GAP else 0.0
