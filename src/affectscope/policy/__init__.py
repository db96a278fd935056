"""The one policy file, in TOML. What it leaves out stays as in the default."""

import functools
import os
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from affectscope.core.settings import Section, read_toml, validated
from affectscope.policy.drift import DriftPolicy
from affectscope.policy.remediation import RemediationPolicy
from affectscope.policy.reranking import RerankingPolicy
from affectscope.policy.rubric import GatePolicy, Risk
from affectscope.policy.steering import SteeringPolicy

FORMAT_VERSION = 1
DEFAULT_FILE = Path(__file__).with_name("default.toml")


@functools.cache
def _default_risks() -> dict[str, dict[str, Any]]:
    return dict(tomllib.loads(DEFAULT_FILE.read_text(encoding="utf-8"))["risks"])


class Policy(Section):
    version: int = FORMAT_VERSION
    risks: dict[str, Risk] = Field(
        default_factory=lambda: {name: Risk(**risk) for name, risk in _default_risks().items()}
    )
    gate: GatePolicy = GatePolicy()
    drift: DriftPolicy = DriftPolicy()
    reranking: RerankingPolicy = RerankingPolicy()
    steering: SteeringPolicy = SteeringPolicy()
    remediation: RemediationPolicy = RemediationPolicy()
    _source: str = PrivateAttr("the default")
    _named_risks: frozenset[str] = PrivateAttr(frozenset())

    @model_validator(mode="after")
    def _remedies_known_risks(self) -> Self:
        known = [name for name, risk in self.risks.items() if risk.enabled]
        if name := next((name for name in self.remediation.risks if name not in known), None):
            raise ValueError(
                f"remediation.risks.{name}: no such risk is on. Choose among {', '.join(known)}"
            )
        return self

    @property
    def source(self) -> str:
        return self._source

    @property
    def named_risks(self) -> frozenset[str]:
        """Those that the user's own file speaks of."""
        return self._named_risks


PolicySource = str | os.PathLike[str] | Policy | None


def load_policy(source: PolicySource = None) -> Policy:
    if source is None or isinstance(source, Policy):
        return source or Policy()
    settings = read_toml(source, FORMAT_VERSION)
    if isinstance(given := settings.get("risks", {}), dict):
        settings["risks"] = _default_risks() | {
            name: _default_risks().get(name, {}) | risk if isinstance(risk, dict) else risk
            for name, risk in given.items()
        }
    policy = validated(Policy, settings, source)
    policy._source, policy._named_risks = os.fspath(source), frozenset(given)
    return policy
