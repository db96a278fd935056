"""The policy's clamps, as steering that one request's steps enter and leave."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from affectscope.core.errors import ConfigError
from affectscope.policy import Policy
from affectscope.probes.probe import Probe
from affectscope.probes.steering import steering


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
