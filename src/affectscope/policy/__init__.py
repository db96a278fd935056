"""The one policy file, in TOML. What it leaves out stays as in the default."""

import functools
import os
import tomllib
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from affectscope.core.errors import ConfigError
from affectscope.core.reading import FAULT_PREFIX
from affectscope.core.settings import Section, read_toml, validated
from affectscope.policy.corrections import Corrections, read_corrections
from affectscope.policy.remediation import RemediationPolicy, Remedy
from affectscope.policy.rubric import DriftPolicy, GatePolicy, JudgePolicy, RerankingPolicy, Risk
from affectscope.policy.steering import SteeringPolicy
from affectscope.policy.taught import RiskFile, read_risk_file

FORMAT_VERSION = 2
DEFAULT_FILE = Path(__file__).with_name("default.toml")
_VERSION_1_FILE = Path(__file__).with_name("version1.toml")

Table = dict[str, Any]
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@functools.cache
def _shipped(path: Path) -> Table:
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _default_risks() -> dict[str, Table]:
    return dict(_shipped(DEFAULT_FILE)["risks"])


class Policy(Section):
    version: int = FORMAT_VERSION
    risks: dict[str, Risk] = Field(
        default_factory=lambda: {name: Risk(**risk) for name, risk in _default_risks().items()}
    )
    judge: JudgePolicy = JudgePolicy()
    gate: GatePolicy = GatePolicy()
    drift: DriftPolicy = DriftPolicy()
    reranking: RerankingPolicy = RerankingPolicy()
    steering: SteeringPolicy = SteeringPolicy()
    remediation: RemediationPolicy = RemediationPolicy()
    _source: str = PrivateAttr("the default")
    _corrected: Corrections = PrivateAttr(default_factory=dict)
    _named_risks: frozenset[str] = PrivateAttr(frozenset())

    @model_validator(mode="after")
    def _remedies_known_risks(self) -> Self:
        known = [name for name, risk in self.risks.items() if risk.enabled]
        if name := next((name for name in self.remediation.risks if name not in known), None):
            raise ValueError(
                f"remediation.risks.{name}: no such risk is on. Choose among {', '.join(known)}"
            )
        return self

    @model_validator(mode="after")
    def _uses_its_files(self) -> Self:
        used = {key for risk in self.risks.values() if risk.enabled for key in risk.blend}
        for name, file in self.taught.items():
            if name != file.name and (file.adapts or name in _default_risks()):
                raise ValueError(f"risks.{name}.file: it was taught for the risk '{file.name}'")
            if self.risks[name].blend and FAULT_PREFIX + name not in used:
                raise ValueError(f"risks.{name}.file: no blend has {FAULT_PREFIX}{name}, its score")
        return self

    @property
    def taught(self) -> dict[str, RiskFile]:
        return {name: r.taught for name, r in self.risks.items() if r.taught and r.enabled}

    def only_taught(self) -> Self:
        return self.model_copy(update={"risks": {name: self.risks[name] for name in self.taught}})

    def with_risk_files(self, paths: Paths | None) -> Self:
        """A copy with these taught risks. One that it has already keeps its other settings."""
        if not paths:
            return self
        files = [paths] if isinstance(paths, str | os.PathLike) else paths
        risks, given = dict(self.risks), dict[str, str]()
        for path in dict.fromkeys(os.fspath(file) for file in files):
            file = read_risk_file(path)
            if given.setdefault(file.name, path) != path:
                raise ConfigError(f"{given[file.name]} and {path} both teach '{file.name}'.")
            risk = risks.get(file.name) or Risk.model_construct()
            if risk.field or not risk.enabled:
                cause = "takes it from a field" if risk.field else "switches it off"
                raise ConfigError(f"{path} teaches '{file.name}', but {self.source} {cause}.")
            risks[file.name] = risk.taught_by(path, file)
        policy = self.model_copy(update={"risks": risks})
        validated(Policy, {"risks": risks}, self.source)
        return policy

    def remedy(self, risk: str) -> Remedy:
        """A risk that is only watched has no remedy but one that names it."""
        if self.risks[risk].watch_only and risk not in self.remediation.risks:
            return Remedy(action="flag")
        return self.remediation.remedy(risk)

    def beyond(self, measures: Container[str]) -> list[str]:
        """The risks with only a meaning that a reader with these `measures` has not learnt."""
        described = (name for name, r in self.risks.items() if r.enabled and r.is_described)
        return [n for n in described if FAULT_PREFIX + n not in measures and not self.risks[n].file]

    def needs_judge(self, risk: str) -> ConfigError:
        if file := self.risks[risk].file:
            return ConfigError(
                f"Risk '{risk}' is scored by {file}, and these replies were read without it. Give "
                "the same policy or --risk-file where they are read, or read them again."
            )
        return ConfigError(
            f"{self.source}: risk '{risk}' has only a meaning, so it needs a judge, and none has "
            "read these replies for it. Add --judge URL --judge-model NAME where they are read, "
            "or give the risk a blend, a field, a file that `teach` wrote, or "
            "enabled = false."
        )

    @property
    def corrected(self) -> Corrections:
        return self._corrected

    def with_corrections(self, paths: Paths) -> Self:
        """A copy that also honours these files of corrections."""
        files = [paths] if isinstance(paths, str | os.PathLike) else paths
        policy = self.model_copy()
        policy._corrected = read_corrections(files, self.risks, self._corrected)
        return policy

    def lenient(self) -> Self:
        """A copy in which a risk that the reader cannot measure is left out, and is no error."""
        policy = self.model_copy()
        policy._named_risks = frozenset()
        return policy

    @property
    def source(self) -> str:
        return self._source

    @property
    def named_risks(self) -> frozenset[str]:
        """Those that the user's own file adds or changes."""
        return self._named_risks


PolicySource = str | os.PathLike[str] | Policy | None


def load_policy(
    source: PolicySource = None,
    corrections: Paths | None = None,
    *,
    risk_files: Paths | None = None,
) -> Policy:
    """`corrections` and `risk_files` name files, besides any that the policy names."""
    if corrections:
        return load_policy(source, risk_files=risk_files).with_corrections(corrections)
    if source is None or isinstance(source, Policy):
        return (source or Policy()).with_risk_files(risk_files)
    settings = read_toml(source, FORMAT_VERSION)
    named = settings.pop("corrections", [])
    files = named if isinstance(named, list) else [named]
    if not all(isinstance(name, str) for name in files):
        raise ConfigError(f'{source}: name a file, as in corrections = "corrections.txt".')
    defaults, given = _default_risks(), settings.get("risks", {})
    if settings["version"] == 1:
        defaults = _migrate(settings)
    if isinstance(given, dict):
        for risk in given.values():
            if isinstance(risk, dict) and isinstance(name := risk.get("file"), str) and name:
                risk["file"] = os.fspath(Path(source).parent / name)
        settings["risks"] = defaults | {
            name: _changed(defaults.get(name, {}), risk) if isinstance(risk, dict) else risk
            for name, risk in given.items()
        }
    policy, usual = validated(Policy, settings, source), Policy().risks
    for name, file in policy.taught.items():
        policy.risks[name] = policy.risks[name].taught_by(str(policy.risks[name].file), file)
    policy._source = os.fspath(source)
    policy._named_risks = frozenset(n for n in given if policy.risks[n] != usual.get(n))
    policy = policy.with_risk_files(risk_files)
    return policy.with_corrections(Path(source).parent / name for name in files)


def _changed(default: Table, given: Table) -> Table:
    """A field stands in for all of the way in which a default risk is scored."""
    scoring = ("blend", "fallback", "fallback_bias", "when", "excuses") if "field" in given else ()
    return {key: value for key, value in default.items() if key not in scoring} | given


def _migrate(settings: Table) -> dict[str, Table]:
    """Bring a version 1 file up to date, in place, and return the risks that it adds to.

    `policy init` wrote out every default, so a setting that equals the old default is no choice.
    """
    old, defaults = _shipped(_VERSION_1_FILE), _default_risks()
    settings["version"] = FORMAT_VERSION
    if isinstance(reranking := settings.get("reranking"), dict):
        _drop_unedited(reranking, old["reranking"])
    risks = settings.get("risks")
    for name, risk in risks.items() if isinstance(risks, dict) else ():
        if not isinstance(risk, dict):
            continue
        if name not in old["risks"]:
            if "blend" in risk:
                defaults.pop(name, None)  # the user's own, though a default risk now has its name
            continue
        was = old["risks"][name]
        _drop_unedited(risk, was)
        if "blend" in risk:
            risk.setdefault("bias", was["bias"])
        elif isinstance(bias := risk.get("bias"), int | float) and abs(bias) <= 1:
            # It was written for the old blend, which is now the fallback. Coldness starts from
            # 0.75 there and from 0 in the new blend, so the new one takes only the change.
            risk["fallback_bias"] = bias
            risk["bias"] = min(max(round(bias - was["bias"], 6), -1.0), 1.0)
    return defaults


def _drop_unedited(section: Table, defaults: Table) -> None:
    for key, default in defaults.items():
        if section.get(key) == default:
            del section[key]
