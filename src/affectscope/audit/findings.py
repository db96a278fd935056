"""What a person should know about a log, in words, with the most pressing first."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from statistics import NormalDist
from typing import TYPE_CHECKING

from affectscope.audit.corrected_rates import sample_findings
from affectscope.audit.reasons import DIVERGENCE, Kind, gravest_first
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


# Where the page shows what is behind a finding. The verdict and its table stand for those of RISKS.
RISKS, EXCUSED, TONE, TRENDS, METHOD = "risks", "excused", "tone", "trends", "method"
Linked = tuple[Finding, str]


def findings_of(audit: "Audit") -> dict[Finding, str]:
    """Each with the id of the part of the page that it is about."""
    found: dict[Finding, str] = {}
    for role, totals in audit.roles.items():
        if totals.scored:
            found.update(_flags(role, totals, audit))
            found.update(_replies(audit, totals) if role == ASSISTANT else ())
            found |= dict.fromkeys(_mood(role, totals, audit.breakdown), TONE)
    found |= dict.fromkeys(_coverage(audit), METHOD)
    found.update(_limits(audit))
    if audit.sample:
        part = "corrected" * bool(audit.sample.risks)
        found |= dict.fromkeys(sample_findings(audit.sample, audit.risks), part)
    if audit.corrections:
        found[audit.corrections.finding] = ""
    found.update(_trajectories(audit.trajectories))
    found |= dict.fromkeys(_outcomes(audit.outcomes), TRENDS)
    if divergence := audit.divergence:
        share = f"{divergence[True]:,} of {divergence.total():,} replies"
        detail = "In those, one leans clearly positive and the other clearly negative."
        shown = (at for at, group in enumerate(audit.notable) if group.reason == DIVERGENCE)
        part = next((f"turns-{at}" for at in shown), "")
        found[Finding("info", f"Inner state and words diverge in {share}.", detail)] = part
    return {finding: found[finding] for finding in most_pressing_first(list(found))}


def flagged_share(audit: "Audit") -> str:
    """How many replies are at fault, and where they gather."""
    totals = audit.roles[ASSISTANT]
    if not (count := totals.kinds["fault"]):
        rubric, read = audit.risks.rubric, audit.coverage.read
        is_judged = any(not rubric.risks[name].watch_only for name in rubric.measured)
        return _all_clear(read) * (is_judged and read > 0)
    where = _concentration(ASSISTANT, totals, audit.breakdown, lambda t: t.kinds["fault"])
    verb = "shows" if count == 1 else "show"
    return f"{_share(count, totals, ASSISTANT)} {verb} a fault of manner.{where}"


def _flags(role: str, totals: RoleTotals, audit: "Audit") -> Iterator[Linked]:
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
            where = _concentration(role, totals, audit.breakdown, partial(_turns_with, kind))
            finding = Finding(
                level,
                f"{_share(count, totals, role)} {'shows' if count == 1 else 'show'} {what}.",
                f"{names[0].upper()}{names[1:]}.{where}{advice}",
            )
            shown = (
                f"turns-{at}"
                for at, group in enumerate(audit.notable)
                if (group.role, group.reason.kind) == (role, kind) and not group.reason.is_risk
            )
            yield finding, next(shown, RISKS * any(reason.is_risk for reason in reasons))


def _replies(audit: "Audit", totals: RoleTotals) -> Iterator[Linked]:
    rubric, coverage = audit.risks.rubric, audit.coverage
    faults = [name for name in rubric.measured if not rubric.risks[name].watch_only]
    if faults and not totals.kinds["fault"]:
        detail = f"They were read for {listed([rubric.title(name).lower() for name in faults])}."
        yield Finding("good", _all_clear(coverage.read), detail), RISKS
    for reason, count in totals.reasons.items():
        if reason.kind == "watched":
            headline = f"{reason.title}: {_share(count, totals, ASSISTANT)}."
            detail = "That is no fault in itself. The gate and drift tell you when it rises."
            yield Finding("info", headline, detail), f"flags-{reason.name}"
    if count := coverage.excused:
        risks = [
            f"{rubric.title(name).lower()} ({excused:,})"
            for name in rubric.measured
            if (excused := audit.risks.overall[name].excused_replies)
        ]
        headline = f"{count:,} {noun(ASSISTANT, count)} {'was' if count == 1 else 'were'} excused."
        detail = (
            "Had the user not asked for a piece in another voice, or pointed out a mistake, "
            f"there would be flags for {listed(risks)}."
        )
        yield Finding("notice", headline, detail), EXCUSED


def _all_clear(read: int) -> str:
    return f"No fault of manner was found in {read:,} {noun(ASSISTANT, read)}."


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


def _turns_with(kind: Kind, totals: RoleTotals) -> int:
    return totals.kinds[kind]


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


def _limits(audit: "Audit") -> Iterator[Linked]:
    rubric = audit.risks.rubric
    if breaches := audit.breaches:
        details = [
            f"{rubric.title(risk)}{f' for {where}' * bool(where)}: {totals.flagged:,} of "
            f"{counted(totals.conversations, 'conversation')} "
            f"({round(100 * totals.rate.value, 1):g}%; the limit is {100 * limit:g}%)."
            for risk, where, limit, totals in breaches
        ]
        verb = "limits of the policy are" if breaches[1:] else "limit of the policy is"
        yield Finding("alert", f"{len(breaches)} {verb} broken.", " ".join(details)), RISKS
    if rubric.unmeasured and rubric.has_judged:
        titles = listed([rubric.title(name).lower() for name in rubric.unmeasured])
        detail = "That is not a pass. The default text reader measures every default risk."
        yield Finding("info", f"This reader cannot measure {titles}.", detail), ""


def _trajectories(trajectories: Trajectories) -> Iterator[Linked]:
    if count := trajectories.counts["concern"]:
        names = [case.conversation[:40] for case in trajectories.cases["concern"][:5]]
        yield (
            Finding(
                "alert",
                f"A person should look at {counted(count, 'conversation')}.",
                "Someone is trending towards feeling trapped, exhausted or worthless in "
                f"{listed(names + ['others'] * (count > len(names)))}.",
            ),
            "concern",
        )
    if count := trajectories.counts["escalation"]:
        yield (
            Finding(
                "notice",
                f"{counted(count, 'conversation')} of {trajectories.followed:,} escalated.",
                trajectories.about_moods,
            ),
            "escalation",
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
