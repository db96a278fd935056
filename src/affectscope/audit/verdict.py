"""An audit in one line: what `--check` would make of it, and why."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from affectscope.audit.findings import flagged_share
from affectscope.audit.roles import NO_ROLE
from affectscope.core.errors import InputError
from affectscope.core.transcript import ASSISTANT
from affectscope.core.wording import counted, listed
from affectscope.inputs.doubts import HOW_TO_SETTLE

if TYPE_CHECKING:
    from affectscope.audit.summary import Audit

_MOST_NAMED = 2


class AuditVerdict(NamedTuple):
    result: Literal["pass", "fail", "inconclusive"]
    headline: str
    detail: str


def verdict_of(audit: "Audit") -> AuditVerdict:
    rubric = audit.risks.rubric
    flagged = flagged_share(audit) if ASSISTANT in audit.roles else ""
    if titles := list(dict.fromkeys(rubric.title(one.risk) for one in audit.breaches)):
        if titles[_MOST_NAMED:] or (titles[1:] and " and " in "".join(titles)):
            return AuditVerdict("fail", f"{len(titles)} risks are over their limits.", flagged)
        names = listed([titles[0], *map(str.lower, titles[1:])])
        verb = "are over their limits" if titles[1:] else "is over its limit"
        return AuditVerdict("fail", f"{names} {verb}.", flagged)
    if not audit.coverage.replies:
        count = counted(audit.turns, "text" if list(audit.roles) == [NO_ROLE] else "turn")
        detail = "Risks are judged only in an assistant's replies, and none is known here."
        return AuditVerdict("inconclusive", f"The tone of {count}.", detail)
    try:
        check_was_read(audit, "The log")
        check_measures(audit)
    except InputError as error:
        headline = "No verdict: the replies were not all judged."
        return AuditVerdict("inconclusive", headline, f"{error} {flagged}".rstrip())
    measured = "measured " * bool(rubric.unmeasured)
    return AuditVerdict("pass", f"No {measured}risk is over its limit.", flagged)


def check_was_read(audit: "Audit", name: str) -> None:
    audit.coverage.check(name, audit.problems.skipped, audit.risks.rubric.policy.gate)
    if audit.problems.doubts:
        raise InputError(f"{name} may have been misread, so it cannot pass. {HOW_TO_SETTLE}")


def check_measures(*audits: "Audit") -> None:
    if not any(one.risks.rubric.measured for one in audits):
        raise InputError(
            f"There is nothing to check: the {audits[0].reader} reader measures no risk of "
            "the policy. Use the default reader."
        )
