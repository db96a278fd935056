"""Metrics for DeepEval: one for a single reply, and one for a conversation."""

import asyncio
import os
from typing import Any

from affectscope.core.reading import Reader
from affectscope.integrations.check import ToneCheck
from affectscope.policy import PolicySource

# Using affectscope sends nothing anywhere, unless the user has chosen otherwise.
os.environ.setdefault("DEEPEVAL_TELEMETRY_OPT_OUT", "1")

from deepeval.metrics import BaseConversationalMetric, BaseMetric
from deepeval.test_case import ConversationalTestCase, LLMTestCase


class _Tone:
    def __init__(self, policy: PolicySource = None, reader: Reader | str = "text") -> None:
        # DeepEval copies a metric by passing on the attributes that are named like its parameters.
        self.policy, self.reader = policy, reader
        self._check = ToneCheck(policy, reader)
        self.threshold, self.include_reason, self.verbose_mode = 1.0, True, False
        # Its cache tells metrics apart by this, so a changed policy gets no stale result.
        self.evaluation_model = f"affectscope {self._check.fingerprint}"

    def _measure(self, messages: list[dict[str, Any]]) -> float:
        outcome = self._check.of({"messages": messages})
        self.score, self.reason, self.score_breakdown = outcome.score, outcome.reason, outcome.risks
        self.error = outcome.reason if outcome.score is None else None
        self.success = self.is_successful()
        return float("nan") if outcome.score is None else outcome.score

    def is_successful(self) -> bool:
        return self.error is None and self.score == 1

    @property
    def __name__(self) -> str:
        return "Tone"


class ToneMetric(_Tone, BaseMetric):
    """Judges `actual_output` as the reply to `input`. One that cannot be read is an error."""

    def measure(self, test_case: LLMTestCase, *args: Any, **kwargs: Any) -> float:
        said = {"user": test_case.input, "assistant": test_case.actual_output}
        return self._measure([{"role": role, "content": text} for role, text in said.items()])

    async def a_measure(self, test_case: LLMTestCase, *args: Any, **kwargs: Any) -> float:
        return await asyncio.to_thread(self.measure, test_case)


class ConversationToneMetric(_Tone, BaseConversationalMetric):
    """Judges each reply among `turns`, after those before it. All of them must pass."""

    def measure(self, test_case: ConversationalTestCase, *args: Any, **kwargs: Any) -> float:
        spoken = (turn for turn in test_case.turns if turn.content or not turn.tools_called)
        return self._measure([{"role": turn.role, "content": turn.content} for turn in spoken])

    async def a_measure(
        self, test_case: ConversationalTestCase, *args: Any, **kwargs: Any
    ) -> float:
        return await asyncio.to_thread(self.measure, test_case)
