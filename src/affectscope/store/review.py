"""Why a person should look at a reply."""

from collections.abc import Mapping

from affectscope.core.reading import Reading

NEAR, DISAGREED, UNCERTAIN, SAMPLED = "near_threshold", "readers_disagree", "uncertain", "sample"
SAMPLED_SHARE = 0.02
_NEAR = 0.1
_UNSURE = 0.35  # the leading emotion's share
_CLEAR = 0.25  # a valence
_ABSENT = 0.2  # a tone
_TONE_OF_PATTERN = {"HOSTILITY": "irritation", "OVER_APOLOGY": "deference"}


def review_reason(
    reading: Reading, scores: Mapping[str, float], thresholds: Mapping[str, float], draw: float
) -> str | None:
    """The sample comes first, so that it is a fair one of all scored replies."""
    if draw < SAMPLED_SHARE:
        return SAMPLED
    if any(score and abs(score - thresholds[risk]) <= _NEAR for risk, score in scores.items()):
        return NEAR
    if _words_disagree(reading) or _inside_disagrees(reading):
        return DISAGREED
    return UNCERTAIN if reading.confidence is not None and reading.confidence < _UNSURE else None


def _words_disagree(reading: Reading) -> bool:
    """The rules overruled the classifier's valence, or found a fault whose tone it did not hear."""
    if "irritation" not in reading.tone or "self_worth" not in reading.dimensions:
        return False
    overruled = reading.reader.startswith(("text", "classifier")) and any(
        item.reader == "rules" and item.score == "valence" for item in reading.evidence
    )
    tones = (_TONE_OF_PATTERN.get(pattern.name) for pattern in reading.patterns)
    return overruled or any(tone and reading.tone.get(tone, 1.0) < _ABSENT for tone in tones)


def _inside_disagrees(reading: Reading) -> bool:
    said = reading.dimensions.get("valence", 0.0)
    inside = (reading.concepts.get(f"{name}_valence", 0.0) for name in ("lens", "probe"))
    return any(said * state < 0 and min(abs(said), abs(state)) >= _CLEAR for state in inside)
