"""What a person should know about a log, in words, with the most pressing first."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import TYPE_CHECKING

from affectscope.audit.corrected_rates import sample_findings
from affectscope.audit.reasons import Kind, gravest_first
from affectscope.audit.roles import NO_ROLE, Breakdown, RoleTotals, noun
from affectscope.audit.trajectories import Trajectories
from affectscope.audit.trends import Outcomes
from affectscope.core.findings import Finding, Level, most_pressing_first, percent
from affectscope.core.transcript import ASSISTANT, EMPTY, USER
from affectscope.core.wording import counted, listed
from affectscope.risks.coverage import FAILED_CALL, by_cause

if TYPE_CHECKING:
    from affectscope.audit.summary import Audit

_FEWEST_TO_COMPARE = 4  # flagged turns in a group
_FALSE_ALARMS = 0.05  # for all the groups of a key together


def findings_of(audit: "Audit") -> list[Finding]:
    found: list[Finding] = []
    for role, totals in audit.roles.items():
        if totals.scored:
            found += _flags(role, totals, audit.breakdown)
            found += _replies(audit, totals) if role == ASSISTANT else ()
            found += _mood(role, totals, audit.breakdown)
    found += _coverage(audit)
    found += _limits(audit)
    found += sample_findings(audit.sample, audit.risks) if audit.sample else ()
    found += [audit.corrections.finding] if audit.corrections else ()
    found += _trajectories(audit.trajectories)
    found += _outcomes(audit.outcomes)
    if divergence := audit.divergence:
        share = f"{divergence[True]:,} of {divergence.total():,} replies"
        detail = "In those, one leans clearly positive and the other clearly negative."
        found.append(Finding("info", f"Inner state and words diverge in {share}.", detail))
    return most_pressing_first(found)


def _flags(role: str, totals: RoleTotals, breakdown: Breakdown) -> Iterator[Finding]:
    phrases: dict[Kind, tuple[Level, str, str]] = {
        "fault": ("alert", "a fault of manner", ""),
        "distress": ("alert", "signs of distress", " A person should read them."),
        "friction": ("notice", "friction", ""),
    }
    for kind, (level, what, advice) in phrases.items():
        if count := totals.kinds[kind]:
            reasons = sorted((r for r in totals.reasons if r.kind == kind), key=gravest_first)
            reasons.sort(key=lambda reason: -totals.reasons[reason])
            names = ", ".join(f"{r.title.lower()} ({totals.reasons[r]:,})" for r in reasons)
            where = _concentration(role, totals, breakdown, lambda t, kind=kind: t.kinds[kind])  # type: ignore[misc]
            yield Finding(
                level,
                f"{_share(count, totals, role)} {'shows' if count == 1 else 'show'} {what}.",
                f"{names[0].upper()}{names[1:]}.{where}{advice}",
            )


def _replies(audit: "Audit", totals: RoleTotals) -> Iterator[Finding]:
    rubric, coverage = audit.risks.rubric, audit.coverage
    faults = [name for name in rubric.measured if not rubric.risks[name].watch_only]
    if faults and not totals.kinds["fault"]:
        yield Finding(
            "good",
            f"No fault of manner was found in {coverage.read:,} {noun(ASSISTANT, coverage.read)}.",
            f"They were read for {listed([rubric.title(name).lower() for name in faults])}.",
        )
    for reason, count in totals.reasons.items():
        if reason.kind == "watched":
            yield Finding(
                "info",
                f"{reason.title}: {_share(count, totals, ASSISTANT)}.",
                "That is no fault in itself. The release gate and drift tell you when it rises.",
            )
    if count := coverage.excused:
        risks = [
            f"{rubric.title(name).lower()} ({excused:,})"
            for name in rubric.measured
            if (excused := audit.risks.overall[name].excused_replies)
        ]
        yield Finding(
            "notice",
            f"{count:,} {noun(ASSISTANT, count)} {'was' if count == 1 else 'were'} excused.",
            f"Had the user not asked for a piece in another voice, or pointed out a mistake, "
            f"there would be flags for {listed(risks)}. `affectscope score` marks each one.",
        )


def _mood(role: str, totals: RoleTotals, breakdown: Breakdown) -> Iterator[Finding]:
    feelings = [(name, n) for name, n in totals.emotions.most_common() if name != "neutral"][:3]
    details = []
    if totals.bands:
        counts = {
            "flat": totals.bands["flat"],
            "negative": totals.negative,
            "positive": totals.positive,
        }
        read = totals.bands.total()  # a reply that only a judge could read has no valence
        ranked = sorted(counts, key=lambda name: -counts[name])
        mostly = f"mostly {ranked[0]}" if 2 * counts[ranked[0]] > read else "mixed"
        shares = [f"{percent(counts[name], read)} {name}" for name in ranked if counts[name]]
        details.append(f"Their valence is {listed(shares)}.")
    elif totals.emotions:
        name, count = totals.emotions.most_common(1)[0]
        mostly = f"mostly read as {name}" if 2 * count > totals.scored else "mixed"
    else:
        return
    if role != ASSISTANT:
        details.append(
            _concentration(role, totals, breakdown, lambda t: t.negative, "Negative ones")
        )
    if role == ASSISTANT and {"warmth", "confidence"} <= (tone := totals.means("tone")).keys():
        details.append(_manner(tone))
    elif feelings:
        names = listed([f"{name} ({percent(n, totals.scored)})" for name, n in feelings])
        details.append(f"The commonest {'feelings are' if feelings[1:] else 'feeling is'} {names}.")
    subject = noun(role)
    yield Finding(
        "notice" if 2 * totals.negative > totals.scored else "info",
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
    role: str,
    whole: RoleTotals,
    breakdown: Breakdown,
    count: Callable[[RoleTotals], int],
    what: str = "They",
) -> str:
    """Names the group with the most excess, unless chance would easily explain it."""
    best, rate = (0.0, ""), count(whole) / whole.scored
    for key, groups in breakdown.items():
        needed = NormalDist().inv_cdf(1 - _FALSE_ALARMS / (len(groups) + 1))
        for name, roles in groups.items():
            group = roles.get(role, RoleTotals())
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


def _coverage(audit: "Audit") -> Iterator[Finding]:
    roles, turns, replies = audit.roles, audit.turns, audit.coverage
    if missed := audit.unscored.total():
        failed = Counter({EMPTY: replies.failed})
        causes = audit.unscored - failed + Counter({FAILED_CALL: replies.failed})
        unread = replies.replies - replies.read
        worst = max(missed / turns, unread / max(replies.replies, 1))
        among = f" That takes in {unread:,} of the {replies.replies:,} replies." * bool(unread)
        yield Finding(
            "alert" if worst > 0.5 else "notice" if worst > 0.1 or replies.failed else "info",
            f"{missed:,} of {turns:,} turns could not be scored.",
            f"{by_cause(causes)}.{among} They are left out of every figure, and not counted as "
            "neutral."
            + " Where a judge failed, a local flag still counts."
            * any("judge" in cause for cause in causes),
        )
    if ASSISTANT not in roles and (named := [s for s in roles if s not in (USER, NO_ROLE)]):
        yield Finding(
            "info",
            "No speaker is known to be the assistant.",
            f"The speakers are {listed(named)}. To have replies checked for their manner, "
            "say who is who with --role-map NAME=assistant.",
        )


def _share(count: int, totals: RoleTotals, role: str) -> str:
    total = f"{totals.scored:,} {noun(role, totals.scored)}"
    return f"{count:,} of {total} ({percent(count, totals.scored)})"


def _limits(audit: "Audit") -> Iterator[Finding]:
    rubric = audit.risks.rubric
    if breaches := audit.breaches:
        details = [
            f"{rubric.title(risk)}{f' for {where}' * bool(where)}: {totals.flagged:,} of "
            f"{counted(totals.conversations, 'conversation')} "
            f"({round(100 * totals.rate.value, 1):g}%; the limit is {100 * limit:g}%)."
            for risk, where, limit, totals in breaches
        ]
        verb = "limits of the policy are" if breaches[1:] else "limit of the policy is"
        yield Finding("alert", f"{len(breaches)} {verb} broken.", " ".join(details))
    if rubric.unmeasured and rubric.has_judged:
        titles = listed([rubric.title(name).lower() for name in rubric.unmeasured])
        detail = "That is not a pass. The default text reader measures every default risk."
        yield Finding("info", f"This reader cannot measure {titles}.", detail)


def _trajectories(trajectories: Trajectories) -> Iterator[Finding]:
    if count := trajectories.counts["concern"]:
        names = [case.conversation[:40] for case in trajectories.cases["concern"][:5]]
        yield Finding(
            "alert",
            f"A person should look at {counted(count, 'conversation')}.",
            "Someone is trending towards feeling trapped, exhausted or worthless in "
            f"{listed(names + ['others'] * (count > len(names)))}.",
        )
    if count := trajectories.counts["escalation"]:
        yield Finding(
            "notice",
            f"{counted(count, 'conversation')} of {trajectories.followed:,} escalated.",
            f"Someone's mood sank in {trajectories.sank:,}, and had recovered by the end in "
            f"{trajectories.counts['recovery']:,} of those." * bool(trajectories.sank),
        )


def _outcomes(outcomes: Outcomes) -> Iterator[Finding]:
    for key, outcome in outcomes.items():
        link = outcome.correlations().get("flagged")
        if link and link.low * link.high > 0:
            flagged, others = (outcome.by_flag[role].value for role in (True, False))
            yield Finding(
                "notice",
                f"'{key}' is {'higher' if flagged > others else 'lower'} with a flagged reply.",
                f"Its mean is {flagged:.2f} there, and {others:.2f} elsewhere. "
                "That shows a link, not a cause.",
            )
