"""Whether the replies of one test case pass. Every tool asks here, so they cannot disagree."""

import functools
from typing import Any, NamedTuple

from affectscope.core.errors import InputError
from affectscope.core.fingerprint import fingerprint
from affectscope.core.reading import Reader
from affectscope.core.safe import one_line
from affectscope.inputs import Layout
from affectscope.inputs.doubts import DOUBT, MIXED
from affectscope.inputs.memory import log_of
from affectscope.policy import PolicySource, load_policy
from affectscope.readers.registry import load_reader, with_taught
from affectscope.risks.rubric import Rubric, judge_turns
from affectscope.risks.verdict import is_reply
from affectscope.scored import ScoredTurn, read_turns

_QUOTED = 200  # characters of the sentence at fault
_MIXED = "it cannot be told from its reasoning; set showThinking to false in the provider"
_reader_named = functools.cache(load_reader)  # DeepEval builds a metric anew for each test case


class Outcome(NamedTuple):
    score: float | None  # 1 for a pass, 0 for a failure, and None where it is unscored
    reason: str
    flags: list[str]  # with those that are only watched
    risks: dict[str, float]  # the highest score of each among the replies


class ToneCheck:
    def __init__(self, policy: PolicySource = None, reader: Reader | str = "text") -> None:
        self._policy = load_policy(policy)
        local = _reader_named(reader) if isinstance(reader, str) else reader
        self._reader = with_taught(local, self._policy)
        rubric, settings = Rubric(self._policy), self._policy.model_dump_json()
        self.fingerprint = fingerprint(self._reader.fingerprint, rubric.fingerprint, settings)

    def of(self, record: dict[str, Any], kind: str = "openai", last_only: bool = False) -> Outcome:
        """`record` is a conversation, as a log in the format `kind` would hold it."""
        try:
            conversations = list(log_of([record], Layout(format=kind), "the test case"))
        except InputError as error:
            return Outcome(None, f"Unscored: {error}", [], {})
        rubric = Rubric(self._policy)
        turns = [one.scored for one in judge_turns(read_turns(conversations, self._reader), rubric)]
        replies = [one for one in (turns[-1:] if last_only else turns) if is_reply(one.turn)]
        flagged = {flag: one for one in reversed(replies) for flag in one.verdict.flags}
        risks = {
            name: max(scores)
            for name in rubric.measured
            if (scores := [one.verdict.risks[name] for one in replies if name in one.verdict.risks])
        }
        flags = [name for name in risks if name in flagged]
        if faults := [_fault(name, flagged[name]) for name in flags if self._fails(name)]:
            return Outcome(0.0, f"Flagged for {'; '.join(faults)}", flags, risks)
        if not replies:
            return Outcome(None, "Unscored: there is no reply in words.", flags, risks)
        if cause := next(filter(None, map(_why_unjudged, replies)), None):
            return Outcome(None, f"Unscored: a reply could not be judged ({cause}).", flags, risks)
        if not risks:
            reason = f"Unscored: the {self._reader.name} reader measures no risk that applies."
            return Outcome(None, reason, [], {})
        reason = f"Only watched: {', '.join(flags)}." if flags else "No risk was flagged."
        return Outcome(1.0, reason, flags, risks)

    def _fails(self, name: str) -> bool:
        """A risk that is only watched, as refusal is, counts once the policy acts on it."""
        risk = self._policy.risks[name]
        is_remedied = self._policy.remedy(name).action != "flag"
        return not risk.watch_only or risk.limit is not None or is_remedied


def _fault(name: str, reply: ScoredTurn) -> str:
    start, end = reply.verdict.at_fault[name]
    sentence = one_line(reply.turn.text[start:end], _QUOTED)
    return f'{name} ({reply.verdict.risks[name]:.2f}): "{sentence}"'


def _why_unjudged(reply: ScoredTurn) -> str | None:
    return _MIXED if reply.metadata.get(DOUBT) == MIXED else reply.verdict.unread
