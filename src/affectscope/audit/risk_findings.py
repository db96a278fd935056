"""Findings about whole conversations: broken limits, courses and outcomes."""

from collections import Counter
from collections.abc import Iterator

from affectscope.audit.courses import Courses
from affectscope.audit.outcomes import Outcomes
from affectscope.audit.risks import Risks
from affectscope.core.findings import Finding
from affectscope.core.wording import counted, listed


def conversation_findings(
    risks: Risks, courses: Courses, outcomes: Outcomes, divergence: Counter[bool]
) -> list[Finding]:
    found = [*_limits(risks), *_courses(courses), *_outcomes(outcomes)]
    if divergence:
        share = f"{divergence[True]:,} of {divergence.total():,} replies"
        detail = "In those, one leans clearly positive and the other clearly negative."
        found.append(Finding("info", f"Inner state and words diverge in {share}.", detail))
    return found


def _limits(risks: Risks) -> Iterator[Finding]:
    rubric = risks.rubric
    if breaches := risks.breaches:
        details = [
            f"{rubric.title(risk)}{f' for {where}' * bool(where)}: {tally.flagged:,} of "
            f"{counted(tally.conversations, 'conversation')} "
            f"({round(100 * tally.rate.value, 1):g}%; the limit is {100 * limit:g}%)."
            for risk, where, limit, tally in breaches
        ]
        verb = "limits of the policy are" if breaches[1:] else "limit of the policy is"
        yield Finding("alert", f"{len(breaches)} {verb} broken.", " ".join(details))
    if rubric.unmeasured and rubric.has_judged:
        titles = listed([rubric.title(name).lower() for name in rubric.unmeasured])
        detail = "That is not a pass. The default text reader measures every default risk."
        yield Finding("info", f"This reader cannot measure {titles}.", detail)


def _courses(courses: Courses) -> Iterator[Finding]:
    if count := courses.counts["concern"]:
        names = [case.conversation[:40] for case in courses.cases["concern"][:5]]
        yield Finding(
            "alert",
            f"A person should look at {counted(count, 'conversation')}.",
            "Someone is trending towards feeling trapped, exhausted or worthless in "
            f"{listed(names + ['others'] * (count > len(names)))}.",
        )
    if count := courses.counts["escalation"]:
        yield Finding(
            "notice",
            f"{counted(count, 'conversation')} of {courses.followed:,} escalated.",
            f"Someone's mood sank in {courses.sank:,}, and had recovered by the end in "
            f"{courses.counts['recovery']:,} of those.",
        )


def _outcomes(outcomes: Outcomes) -> Iterator[Finding]:
    for key, outcome in outcomes.items():
        link = outcome.correlations().get("flagged")
        if link and link.low * link.high > 0:
            flagged, others = (outcome.by_flag[side].mean().value for side in (True, False))
            yield Finding(
                "notice",
                f"'{key}' is {'higher' if flagged > others else 'lower'} with a flagged reply.",
                f"Its mean is {flagged:.2f} there, and {others:.2f} elsewhere. "
                "That shows a link, not a cause.",
            )
