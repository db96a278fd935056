"""How hard a line pushes each dimension: for its speaker, and for whoever hears it."""

from collections.abc import Mapping

from affectscope.core.reading import RESTING_AROUSAL
from affectscope.dialogue.acts import Acts
from affectscope.dialogue.state import Push, State, Temperament

_OWN_WORDS = 0.5  # the share of what a speaker expresses that becomes their state
_LOW = 0.2  # of valence below zero: from here on, a listener is wholly low
_REPAIRED = 0.4  # the share of the hurt that a first apology mends


def speaker_push(said: Mapping[str, float], acts: Acts) -> Push:
    """Sympathy names somebody else's pain, so it does not lower the one who offers it."""
    get, own = said.get, _OWN_WORDS * (1 - max(acts.support, 0.6 * acts.apology))
    return (
        own * get("valence", 0.0),
        own * (get("arousal", RESTING_AROUSAL) - RESTING_AROUSAL),
        own * get("dominance", 0.0),
        _OWN_WORDS * get("urgency", 0.0),
        own * get("gravity", 0.0),
        own * get("self_worth", 0.0),
        _OWN_WORDS * get("intent", 0.0),
    )


def listener_push(said: Mapping[str, float], acts: Acts, mood: float) -> Push:
    """What is aimed at the listener counts for most, and a mood is mildly catching.

    `mood` is the listener's valence. Someone who is low feels heard when the line is as grave as
    they are, and is not lifted by cheer.
    """
    get, (attack, support, praise, apology) = said.get, acts
    valence, intent, gravity = get("valence", 0.0), get("intent", 0.0), get("gravity", 0.0)
    low = min(-mood / _LOW, 1.0) if mood < 0 else 0.0
    caught = 0.2 * (1 - low) * (1 - max(support, apology) if valence < 0 else 1.0)
    heard = 0.12 * low * (1 - attack) * (2 * gravity - valence)
    praise *= 1 - 0.9 * low
    excitement = get("arousal", RESTING_AROUSAL) - RESTING_AROUSAL
    return (
        caught * valence + heard + 0.3 * support + 0.15 * praise + 0.06 * intent - 0.45 * attack,
        caught * excitement + 0.4 * attack - 0.25 * support - 0.2 * apology,
        0.1 * support - 0.2 * attack - 0.1 * get("dominance", 0.0),
        0.3 * get("urgency", 0.0) - 0.15 * support,
        0.2 * gravity,
        0.15 * support + 0.35 * praise - 0.45 * attack,
        0.15 * intent + 0.25 * support + 0.15 * praise + 0.1 * apology - 0.35 * attack,
    )


def repaired(state: State, temperament: Temperament, apology: float) -> State:
    """Part of the way back to the baseline, on the dimensions that a quarrel lowers."""
    share, rest = _REPAIRED * apology, temperament.baseline
    return state._replace(
        **{
            name: now + share * max(getattr(rest, name) - now, 0.0)
            for name in ("valence", "self_worth", "intent")
            for now in [getattr(state, name)]
        }
    )
