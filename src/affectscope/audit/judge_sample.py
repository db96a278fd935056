"""A random sample of a log's conversations, drawn in one pass and labelled by the judge."""

import hashlib
import heapq
from dataclasses import replace
from pathlib import Path

from affectscope.core.reading import FAULT_PREFIX, Histories, Reader, readings_of
from affectscope.core.transcript import ConversationKey
from affectscope.policy import Policy, PolicySource, load_policy
from affectscope.policy.rubric import JudgePolicy
from affectscope.risks.labelled import LabelledReply, LabelledSample
from affectscope.risks.rubric import Judged, Rubric


def judging_all(policy: PolicySource) -> Policy:
    """For the judge of a sample, which must not see only what the local model doubts."""
    return load_policy(policy).model_copy(update={"judge": JudgePolicy(shipped_risks="all")})


class Draw:
    """Keeps the conversations with the highest hashes, so a second run draws the same ones."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._heap: list[tuple[bytes, ConversationKey]] = []
        self._kept: dict[ConversationKey, list[Judged]] = {}

    def add(self, judged: Judged) -> None:
        key = judged.scored.conversation.key
        if key not in self._kept:
            named = ascii((Path(key.source).name, key.tenant, key.id))
            entry = hashlib.sha256(named.encode()).digest(), key
            if len(self._heap) < self._size:
                heapq.heappush(self._heap, entry)
            elif entry > self._heap[0]:
                del self._kept[heapq.heapreplace(self._heap, entry)[1]]
            else:
                return
        self._kept.setdefault(key, []).append(judged)

    def labelled(self, judge: Reader, policy: PolicySource = None) -> LabelledSample:
        """`judge` is a `JudgeReader` under `judging_all(policy)`."""
        rubric, histories = Rubric(policy), Histories(judge.earlier_turns)
        read = []
        for judged in (judged for turns in self._kept.values() for judged in turns):
            context = histories.add(judged.scored.conversation, judged.scored.place)
            if judged.verdict.risks:
                read.append((judged.scored, context))
        readings = list(readings_of(judge, [(scored.turn, context) for scored, context in read]))
        conversations: dict[ConversationKey, list[LabelledReply]] = {}
        for (scored, _), reading in zip(read, readings, strict=True):
            labels = reading.judgement.labels if reading.judgement else {}
            asked = {FAULT_PREFIX + name for name in labels}
            # A person's correction overrules the judge too.
            flags = rubric.verdict(replace(reading, reply_id=scored.reading.reply_id)).flags
            answers = {
                name: name in flags
                for name, risk in rubric.risks.items()
                if not asked.isdisjoint(risk.blend or [FAULT_PREFIX + name])
            }
            reply = LabelledReply(scored.verdict, answers)
            conversations.setdefault(scored.conversation.key, []).append(reply)
        return LabelledSample("the judge", list(conversations.values()))
