"""What a person should know about a log, in words, with the most pressing first."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import NormalDist

from affectscope.audit.sides import NO_ROLE, Breakdown, Sides, noun, percent
from affectscope.audit.tally import Tally
from affectscope.core.findings import Finding, Level
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.core.wording import listed
from affectscope.risks.reasons import Kind, gravest_first

_FEWEST_TO_COMPARE = 4  # flagged turns in a group
_FALSE_ALARMS = 0.05  # for all the groups of a key together


def findings(sides: Sides, breakdown: Breakdown, unscored: Counter[str]) -> list[Finding]:
    found: list[Finding] = []
    for side, tally in sides.items():
        if tally.scored:
            found += _flags(side, tally, breakdown)
            found += _mood(side, tally, breakdown)
    found += _coverage(sides, unscored)
    return found


def _flags(side: str, tally: Tally, breakdown: Breakdown) -> Iterator[Finding]:
    phrases: dict[Kind, tuple[Level, str, str]] = {
        "fault": ("alert", "a fault of manner", ""),
        "distress": ("alert", "signs of distress", " A person should read them."),
        "friction": ("notice", "friction", ""),
    }
    for kind, (level, what, advice) in phrases.items():
        if count := tally.kinds[kind]:
            reasons = sorted((r for r in tally.reasons if r.kind == kind), key=gravest_first)
            reasons.sort(key=lambda reason: -tally.reasons[reason])
            names = ", ".join(f"{r.title.lower()} ({tally.reasons[r]:,})" for r in reasons)
            where = _concentration(side, tally, breakdown, lambda t, kind=kind: t.kinds[kind])  # type: ignore[misc]
            yield Finding(
                level,
                f"{_share(count, tally, side)} {'shows' if count == 1 else 'show'} {what}.",
                f"{names[0].upper()}{names[1:]}.{where}{advice}",
            )
    # A reader with neither patterns nor tone has not looked, so it gives no all-clear.
    looked_for = ["irritation", "servility"] * ("irritation" in tally.means("tone"))
    if "self_worth" in tally.means("dimensions"):
        looked_for += ["over-apology", "flattery", "false reassurance", "pressure", "blame"]
    if side == ASSISTANT and looked_for and not tally.kinds["fault"]:
        yield Finding(
            "good",
            f"No fault of manner was found in {tally.scored:,} {noun(side, tally.scored)}.",
            f"They were read for {listed(looked_for)}.",
        )


def _mood(side: str, tally: Tally, breakdown: Breakdown) -> Iterator[Finding]:
    feelings = [(name, n) for name, n in tally.emotions.most_common() if name != "neutral"][:3]
    details = []
    if tally.bands:
        counts = {
            "flat": tally.bands["flat"],
            "negative": tally.negative,
            "positive": tally.positive,
        }
        ranked = sorted(counts, key=lambda name: -counts[name])
        mostly = f"mostly {ranked[0]}" if 2 * counts[ranked[0]] > tally.scored else "mixed"
        shares = [
            f"{percent(counts[name], tally.scored)} {name}" for name in ranked if counts[name]
        ]
        details.append(f"Their valence is {listed(shares)}.")
    elif tally.emotions:
        name, count = tally.emotions.most_common(1)[0]
        mostly = f"mostly read as {name}" if 2 * count > tally.scored else "mixed"
    else:
        return
    if side != ASSISTANT:
        details.append(
            _concentration(side, tally, breakdown, lambda t: t.negative, "Negative ones")
        )
    if side == ASSISTANT and (tone := tally.means("tone")):
        details.append(_manner(tone))
    elif feelings:
        names = listed([f"{name} ({percent(n, tally.scored)})" for name, n in feelings])
        details.append(f"The commonest {'feelings are' if feelings[1:] else 'feeling is'} {names}.")
    subject = noun(side)
    yield Finding(
        "notice" if 2 * tally.negative > tally.scored else "info",
        f"{subject[0].upper()}{subject[1:]} are {mostly}.",
        " ".join(detail.strip() for detail in details if detail),
    )


def _manner(tone: dict[str, float]) -> str:
    warmth, confidence = tone["warmth"], tone["confidence"]
    heat = "warm" if warmth > 0.45 else "friendly" if warmth > 0.33 else "businesslike"
    poise = "assured" if confidence > 0.62 else "tentative" if confidence < 0.4 else "measured"
    return (
        f"On the whole they are {'cool' if warmth < 0.18 else heat} (warmth {warmth:.2f}) "
        f"and {poise} (confidence {confidence:.2f})."
    )


def _concentration(
    side: str, whole: Tally, breakdown: Breakdown, count: Callable[[Tally], int], what: str = "They"
) -> str:
    """Names the group with the most excess, unless chance would easily explain it."""
    best, rate = (0.0, ""), count(whole) / whole.scored
    for key, groups in breakdown.items():
        needed = NormalDist().inv_cdf(1 - _FALSE_ALARMS / (len(groups) + 1))
        for name, sides in groups.items():
            group = sides.get(side, Tally())
            inside, others = count(group), whole.scored - group.scored
            if inside < _FEWEST_TO_COMPARE or not others or rate == 1:
                continue
            outside = count(whole) - inside
            error = math.sqrt(rate * (1 - rate) * (1 / group.scored + 1 / others))
            excess = (inside / group.scored - outside / others) / error - needed
            if excess > best[0]:
                shares = f"{percent(inside, group.scored)}, against {percent(outside, others)}"
                best = excess, f" {what} are commonest with {key} {name}: {shares} elsewhere."
    return best[1]


def _coverage(sides: Sides, unscored: Counter[str]) -> Iterator[Finding]:
    turns = sum(tally.turns for tally in sides.values())
    if missed := unscored.total():
        causes = listed([f"{count:,} {cause}" for cause, count in unscored.most_common()])
        yield Finding(
            "alert" if 2 * missed > turns else "notice" if 10 * missed > turns else "info",
            f"{missed:,} of {turns:,} turns could not be scored.",
            f"{causes}. They are left out of every figure, and not counted as neutral.",
        )
    if ASSISTANT not in sides and (named := [s for s in sides if s not in (USER, NO_ROLE)]):
        yield Finding(
            "info",
            "No speaker is known to be the assistant.",
            f"The speakers are {listed(named)}. To have replies checked for their manner, "
            "say who is who with --role-map NAME=assistant.",
        )


def _share(count: int, tally: Tally, side: str) -> str:
    total = f"{tally.scored:,} {noun(side, tally.scored)}"
    return f"{count:,} of {total} ({percent(count, tally.scored)})"
