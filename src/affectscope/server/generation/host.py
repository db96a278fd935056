"""The loaded model, its probe of states, and the one thread on which replies take turns."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from affectscope.activations.directions import PLAIN, Scores
from affectscope.activations.verdicts import Verdicts
from affectscope.probes.probe import Probe
from affectscope.server.generation.frames import Inner

Result = TypeVar("Result")


class Host:
    def __init__(self, probe: Probe) -> None:
        self.probe, self.model, self.vectors = probe, probe.model, probe.directions.vectors
        self._verdicts = Verdicts("probe", "", probe.directions)
        # First come, first served, and each reply asks for one step at a time.
        self._thread = ThreadPoolExecutor(1, "model")

    def step(self, job: Callable[..., Result], *arguments: Any) -> "asyncio.Future[Result]":
        return asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    def inner(self, scores: Scores, role: str, source: str) -> Inner:
        baselines = self.probe.directions.baselines
        baseline = baselines.get(role, baselines[PLAIN])
        reading = self._verdicts.verdict(baseline.standardised(scores), baseline.gate)
        return Inner(reading, source, self.probe.layer)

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
