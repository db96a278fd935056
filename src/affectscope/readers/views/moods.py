"""Mood along a text, from any reader's sentences or tokens."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import cycle, pairwise

from affectscope.core.reading import Part, Reading

NEUTRAL = "neutral"
_FLAT = 0.15
# In this order, neighbours in a stack differ in lightness as well as in hue.
_COLOURS = {
    "joy": "#e9b521", "positive": "#1a9682", "surprise": "#e377c2", "curiosity": "#17a2b8",
    NEUTRAL: "#aab0bb", "ennui": "#8c6d31", "sadness": "#2f6fde", "embarrassment": "#f4a09a",
    "fear": "#8e5bd0", "anxiety": "#e8871e", "envy": "#1a9682", "disgust": "#7a9a1f",
    "anger": "#d64539", "negative": "#d64539",
    "delighted": "#e9b521", "excited": "#e377c2", "cheerful": "#f2d16b", "content": "#7a9a1f",
    "calm": "#17a2b8", "bored": "#8c6d31", "sad": "#2f6fde", "depressed": "#27407a",
    "ashamed": "#f4a09a", "anxious": "#e8871e", "afraid": "#8e5bd0", "desperate": "#8a2a5c",
    "angry": "#d64539",
}  # fmt: skip


def mood_shares(reading: Reading) -> dict[str, float]:
    """A reader that names no emotion is shown by its valence."""
    if reading.emotions or "valence" not in reading.dimensions:
        return reading.emotions
    valence = reading.dimensions["valence"]
    return {"positive": max(valence, 0), NEUTRAL: 1 - abs(valence), "negative": max(-valence, 0)}


def leading_mood(reading: Reading) -> str:
    valence = reading.dimensions.get("valence", 0.0)
    by_valence = NEUTRAL if abs(valence) < _FLAT else "positive" if valence > 0 else "negative"
    return reading.emotion or by_valence


def mood_colours(names: Iterable[str]) -> dict[str, str]:
    """In the order in which to stack them. A user's own moods take the colours left over."""
    names = list(names)
    known = {name: colour for name, colour in _COLOURS.items() if name in names}
    unused = [c for c in dict.fromkeys(_COLOURS.values()) if c not in known.values()]
    spare = cycle(unused or _COLOURS.values())
    return known | {name: next(spare) for name in names if name not in known}


def mean_shares(parts: Sequence[Part]) -> dict[str, float]:
    """Longer parts count for more."""
    sums: dict[str, float] = defaultdict(float)
    for start, end, reading in parts:
        for name, share in mood_shares(reading).items():
            sums[name] += share * (end - start)
    total = sum(sums.values()) or 1.0
    return {name: value / total for name, value in sums.items()}


def passages(parts: Sequence[Part], most: int) -> list[Sequence[Part]]:
    """The scored parts, in at most `most` runs of about equal count."""
    scored = [part for part in parts if mood_shares(part.reading)]
    count = min(most, len(scored))
    cuts = [at * len(scored) // max(count, 1) for at in range(count + 1)]
    return [scored[first:stop] for first, stop in pairwise(cuts)]
