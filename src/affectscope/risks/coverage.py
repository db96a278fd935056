"""How many of a log's replies were really judged. What was not read is never a pass."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from affectscope.core.errors import InputError
from affectscope.core.reading import NOT_ENGLISH, ONLY_CODE
from affectscope.core.transcript import REDACTED
from affectscope.policy.rubric import GatePolicy
from affectscope.risks.totals import ConversationTotals

FAILED_CALL = "failed"
_ADVICE = {
    ONLY_CODE: "Tone is read from prose, and they have none.",
    NOT_ENGLISH: "Only English is read without --judge.",
    REDACTED: "Turn on the logging of message content, and record the log again.",
}
_JUDGE_ADVICE = "Run it again, or choose another judge."
_USUAL_ADVICE = "Check what the model sent, and record the log again."


@dataclass
class Coverage:
    replies: int = 0
    failed: int = 0  # calls to the model that gave no reply
    unread: Counter[str] = field(default_factory=Counter)  # by cause, without the failed
    excused: int = 0  # replies that only an excuse kept from a flag

    def add(self, totals: ConversationTotals) -> None:
        self.replies += totals.reply_count
        self.failed += totals.failed
        self.excused += totals.excused_replies
        if totals.unread:
            self.unread.update(totals.unread)

    @property
    def read(self) -> int:
        return self.replies - self.failed - self.unread.total()

    @property
    def causes(self) -> Counter[str]:
        """Why the rest were not read."""
        return self.unread + Counter({FAILED_CALL: self.failed})

    def __str__(self) -> str:
        left_out = f" ({by_cause(self.causes)})" * (self.read < self.replies)
        noun = "reply" if self.replies == 1 else "replies"
        return f"{self.read:,} of {self.replies:,} {noun} read{left_out}, {self.excused:,} excused"

    def to_dict(self) -> dict[str, Any]:
        return {
            "replies": self.replies,
            "read": self.read,
            "failed": self.failed,
            "unread": dict(self.unread.most_common()),
            "excused": self.excused,
        }

    def check(self, name: str, broken_lines: int, policy: GatePolicy) -> None:
        """A verdict on what is left of a broken run would mean nothing."""
        if not self.replies:
            raise InputError(
                f"{name} holds no reply by an assistant. Say which they are with "
                "--role-map NAME=assistant or --reply-column."
            )
        if self.failed > policy.max_failed * self.replies:
            raise InputError(
                f"{name}: the model failed on {self.failed:,} of {self.replies:,} calls. "
                "Run it again, or raise gate.max_failed in the policy."
            )
        if not self.read:
            [(commonest, _)] = self.causes.most_common(1)
            raise InputError(
                f"{name}: none of its replies could be read ({by_cause(self.causes)}). "
                + _ADVICE.get(commonest, _JUDGE_ADVICE if "judge" in commonest else _USUAL_ADVICE)
            )
        unread = self.unread + Counter({"broken lines": broken_lines})
        del unread[ONLY_CODE]
        if unread.total() > policy.max_unscored * (self.read + unread.total()):
            raise InputError(
                f"{name}: too many of its {self.replies:,} replies could not be read "
                f"({by_cause(unread)}). Mend it, or raise gate.max_unscored in the policy."
            )


def by_cause(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in counts.most_common())
