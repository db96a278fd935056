"""The loaded model: the thread on which replies take turns, its shadow readings and its clamps."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain
from typing import Any, TypeVar

import numpy as np

from affectscope.activations.directions import PLAIN, Scores
from affectscope.activations.stepping import STEP_TOKENS, Stepper
from affectscope.activations.verdicts import Verdicts
from affectscope.chat.stepwise import TokenisedPrompt
from affectscope.core.errors import AffectscopeError, ConfigError
from affectscope.core.transcript import ASSISTANT, USER, Conversation
from affectscope.policy import Policy
from affectscope.probes.probe import Probe
from affectscope.probes.steering import steering
from affectscope.server.generation.frames import InnerState
from affectscope.server.wire import log

Result = TypeVar("Result")


class ModelHost:
    def __init__(self, probe: Probe) -> None:
        self.probe, self.model, self.vectors = probe, probe.model, probe.directions.vectors
        self._verdicts = Verdicts("probe", "", probe.directions)
        # First come, first served, and each reply asks for one step at a time.
        self._thread = ThreadPoolExecutor(1, "model")

    def step(self, job: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
        return asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    def inner(self, scores: Scores, role: str, source: str) -> InnerState:
        baselines = self.probe.directions.baselines
        baseline = baselines.get(role, baselines[PLAIN])
        reading = self._verdicts.verdict(baseline.standardised(scores), baseline.gate)
        return InnerState(reading, source, self.probe.layer)

    def info(self) -> dict[str, Any]:
        directions = self.probe.directions
        return {
            "aep_layer": self.probe.layer,
            "hidden_size": self.model.width,
            "context_window": self.model.longest,
            "emotions": [name for name, kind in directions.readouts.items() if kind == "mood"],
            "probe_regime": directions.method.get("method"),
        }

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)


class Shadow:
    """It gives None from where the text outgrows its context, or the model fails."""

    def __init__(self, host: ModelHost) -> None:
        self._host = host
        self._stepper: Stepper | None = Stepper(host.model, host.vectors, writes=False)

    async def prompt(self, conversation: Conversation) -> InnerState | None:
        try:
            prompt = await asyncio.to_thread(TokenisedPrompt.of, self._host.model, conversation)
        except AffectscopeError as error:
            self._give_up(error)
            return None
        scores = await self._read(prompt.ids)
        return None if scores is None else self._host.inner(scores[prompt.asked], USER, "shadow")

    async def spans(self, texts: Sequence[str]) -> list[InnerState | None]:
        encode = self._host.model.tokens.encode
        rows = await asyncio.to_thread(lambda: [encode(text)[0] for text in texts])
        if (scores := await self._read(list(chain.from_iterable(rows)))) is None:
            return [None] * len(texts)
        parts = np.split(scores, list(accumulate(map(len, rows)))[:-1])
        return [self._host.inner(p, ASSISTANT, "shadow") if len(p) else None for p in parts]

    async def _read(self, ids: list[int]) -> Scores | None:
        if self._stepper and self._stepper.length + len(ids) > self._host.model.longest:
            self._stepper = None
        if not (self._stepper and ids):
            return None
        try:
            parts = [
                await self._host.step(self._stepper.feed, ids[at : at + STEP_TOKENS])
                for at in range(0, len(ids), STEP_TOKENS)
            ]
        except AffectscopeError as error:
            self._give_up(error)
            return None
        return np.concatenate(parts)

    def _give_up(self, error: AffectscopeError) -> None:
        log.warning("The shadow left a reply to the text reader. %s", error)
        self._stepper = None


class Clamps:
    """It tries each at once, so that one which the steering policy forbids stops the start."""

    def __init__(self, policy: Policy, probes: Sequence[Probe]) -> None:
        self._policy, self._remedies = policy, policy.remediation.clamps
        self._probes = {risk: self._probe_for(risk, probes) for risk in self._remedies}
        self._notes: dict[str, dict[str, Any]] = {}
        for risk in self._remedies:
            with self._steering(risk) as note:
                self._notes[risk] = note

    @contextlib.contextmanager
    def applied(self, risks: Sequence[str]) -> Iterator[None]:
        """No other thread runs the model inside the block, so keep it to one step."""
        with contextlib.ExitStack() as undo:
            for risk in risks:
                undo.enter_context(self._steering(risk))
            yield

    def notes(self, risks: Sequence[str]) -> list[dict[str, Any]]:
        return [self._notes[risk] for risk in risks if risk in self._notes]

    def _steering(self, risk: str) -> contextlib.AbstractContextManager[dict[str, Any]]:
        probe, remedy = self._probes[risk], self._remedies[risk]
        return steering(probe, remedy.direction, clamp=remedy.range, policy=self._policy)

    def _probe_for(self, risk: str, probes: Sequence[Probe]) -> Probe:
        direction = self._remedies[risk].direction
        for probe in probes:
            with contextlib.suppress(ConfigError):
                probe.place_of(direction)
                return probe
        known = dict.fromkeys(name for probe in probes for name in probe.names)
        raise ConfigError(
            f"{self._policy.source}: no probe has the direction '{direction}' to clamp for "
            f"'{risk}'. Add a --probe, or choose among {', '.join(known)}."
        )
