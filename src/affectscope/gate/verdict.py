"""Pass, fail or inconclusive, and why, in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from affectscope.core import inference
from affectscope.core.errors import ConfigError, InputError
from affectscope.core.findings import Finding, most_pressing_first
from affectscope.core.wording import counted, listed
from affectscope.gate.changes import Change, changes_between
from affectscope.gate.examples import Example, examples_of
from affectscope.gate.sample import Sample, identical, matched
from affectscope.risks.privacy import OPEN, Privacy
from affectscope.risks.provenance import policy_record
from affectscope.risks.rubric import Rubric

Verdict = Literal["pass", "fail", "inconclusive"]
_SUSPICIOUS = 2  # times the tolerance: such a rise is not passed just because it is unproven
_NAMED_GROUPS = 4


@dataclass
class Comparison:
    base: Sample
    new: Sample
    rubric: Rubric
    privacy: Privacy
    pairs: int  # 0 where the two were tested as separate samples
    changes: list[Change]
    more_needed: int  # conversations on each side
    examples: list[Example]

    @property
    def verdict(self) -> Verdict:
        if any(change.failed for change in self.changes):
            return "fail"
        return "inconclusive" if self.more_needed else "pass"

    @property
    def exit_code(self) -> int:
        unsure = 3 if self.rubric.policy.gate.inconclusive_blocks else 0
        return {"pass": 0, "fail": 1, "inconclusive": unsure}[self.verdict]

    @property
    def headline(self) -> str:
        if self.verdict == "fail":
            worse = [
                self.rubric.title(r).lower()
                for r in self.rubric.risks
                if self.status(r) == "failed"
            ]
            return f"Fail: {listed(worse)} got worse."
        if self.verdict == "inconclusive":
            return f"Inconclusive: it needs about {self.more_needed:,} more conversations a side."
        return "Pass: no measured risk got worse by more than its tolerance."

    @property
    def design(self) -> str:
        if self.pairs:
            left = len(self.base.groups) + len(self.new.groups) - 2 * self.pairs
            paired = f"{counted(self.pairs, 'conversation')}, paired"
            return paired + f"; {left:,} with no partner left out" * bool(left)
        new = counted(self.new.conversations, "conversation")
        return f"{self.base.conversations:,} against {new}, unpaired"

    def overall(self, risk: str, measure: str = "rate") -> Change | None:
        wanted = risk, measure, None
        return next((c for c in self.changes if (c.risk, c.measure, c.where) == wanted), None)

    def status(self, risk: str) -> str:
        if risk not in self.rubric.measured:
            return "unmeasured"
        if any(change.failed for change in self.changes if change.risk == risk):
            return "failed"
        if self.overall(risk) is None:
            return "never applied"
        return "inconclusive" if self.verdict == "inconclusive" else "passed"

    @property
    def findings(self) -> list[Finding]:
        found = [finding for risk in self.rubric.measured for finding in self._about(risk)]
        if unmeasured := [self.rubric.title(name).lower() for name in self.rubric.unmeasured]:
            detail = "This reader has none of the inputs, so that is not a pass."
            found.append(Finding("info", f"Unmeasured: {listed(unmeasured)}.", detail))
        before, after = self.base.provenance, self.new.provenance
        kinds = {"models": "model", "system_prompts": "system prompt", "settings": "settings"}
        if other := [
            n for k, n in kinds.items() if set(getattr(before, k)) != set(getattr(after, k))
        ]:
            found.append(Finding("info", f"The logs differ in {listed(other)}.", ""))
        return most_pressing_first(found)

    def _about(self, risk: str) -> Iterator[Finding]:
        title, rate = self.rubric.title(risk), self.overall(risk)
        failed = [change for change in self.changes if change.risk == risk and change.failed]
        if failed:
            lead, *_ = [change for change in failed if not change.where] or failed
            places = dict.fromkeys(self.place(change) for change in failed if change.where)
            also = f" It is surest in {listed(list(places)[:_NAMED_GROUPS])}."
            yield Finding(
                "alert",
                f"{title} got worse {f'in {self.place(lead)}' if lead.where else 'overall'}.",
                described(lead) + also * bool(places and (not lead.where or len(places) > 1)),
            )
        elif rate and rate.large:
            yield Finding("notice", f"{title} rose, but chance could explain it.", described(rate))
        elif rate and rate.rise.high < 0:
            yield Finding("good", f"{title} became rarer.", described(rate))

    def place(self, change: Change) -> str:
        return self.privacy.label(" ".join(change.where)) if change.where else "overall"

    def to_dict(self) -> dict[str, Any]:
        def side(sample: Sample) -> dict[str, Any]:
            return {
                "source": sample.name,
                "conversations": sample.conversations,
                "replies": sample.replies,
                "failed": sample.failed,
                "unscored": dict(sample.unscored),
                "skipped": sample.skipped,
                **sample.provenance.to_dict(self.privacy),
            }

        def test(change: Change) -> dict[str, Any]:
            where = change.where and {change.where[0]: self.privacy.label(change.where[1])}
            return change.to_dict() | {"where": where}

        return {
            "verdict": self.verdict,
            "exit_code": self.exit_code,
            "summary": self.headline,
            "paired": bool(self.pairs),
            "pairs": self.pairs,
            "more_needed": self.more_needed if self.verdict == "inconclusive" else 0,
            "findings": [finding._asdict() for finding in self.findings],
            "risks": {risk: self.status(risk) for risk in self.rubric.risks},
            "tests": list(map(test, self.changes)),
            "examples": [example.to_dict() for example in self.examples],
            "reader": self.new.reader,
            "fingerprint": self.new.fingerprint,
            "policy": policy_record(self.rubric.policy),
            "base": side(self.base),
            "new": side(self.new),
        }


def described(change: Change) -> str:
    rise, low, high = change.rise
    if change.measure == "mean":
        return (
            f"The mean score went from {change.base:.2f} to {change.new:.2f}: {rise:+.2f} "
            f"(95% interval {low:+.2f} to {high:+.2f}; {change.tolerance:g} is tolerated)."
        )
    return (
        f"Conversations with a flagged reply went from {change.base:.0%} to {change.new:.0%}: "
        f"{100 * rise:+.0f} points (95% interval {100 * low:+.0f} to {100 * high:+.0f}; "
        f"{100 * change.tolerance:.3g} are tolerated)."
    )


def compare_samples(
    base: Sample, new: Sample, rubric: Rubric, *, seed: int = 0, privacy: Privacy = OPEN
) -> Comparison:
    for sample in (base, new):
        sample.check(rubric.policy.gate)
    if base.fingerprint != new.fingerprint:
        raise mixed_fingerprints(base.name, base.fingerprint, new.fingerprint)
    if not rubric.measured:
        raise ConfigError(
            f"The {new.reader} reader measures no risk of the policy. Add --reader text."
        )
    pairs, paired = matched(base, new)
    sides = ([a for a, _ in pairs], [b for _, b in pairs]) if paired else (base.groups, new.groups)
    changes = changes_between(*sides, paired, rubric, seed)
    more = 0 if identical(base, new) else _more_needed(changes, rubric)
    by_rise = sorted(changes, key=lambda change: (not change.failed, -change.rise.value))
    shown = dict.fromkeys(c.risk for c in by_rise if c.failed) or dict.fromkeys(
        c.risk for c in by_rise if c.measure == "rate" and c.rise.value > 0 and not c.where
    )
    examples = examples_of(list(shown), new, pairs, rubric, privacy)
    return Comparison(base, new, rubric, privacy, len(pairs) * paired, changes, more, examples)


def mixed_fingerprints(name: str, its: str, other: str) -> InputError:
    return InputError(
        f"{name} was scored under fingerprint {its}, and the other side under {other}. "
        "Add --rescore to read it again."
    )


def _more_needed(changes: list[Change], rubric: Rubric) -> int:
    """To see the rise that the policy must detect, and to settle a large one that is unproven."""
    gate, short = rubric.policy.gate, [0]
    overall = [change for change in changes if change.measure == "rate" and not change.where]
    level = gate.false_alarms / max(len(overall), 1)
    for change in overall:
        have = math.floor(2 / sum(1 / size for size in change.sizes) + 1e-9)
        # A risk that waits for an occasion does not hold up logs that seldom give one.
        if rubric.risks[change.risk].when is None:
            short.append(inference.enough_for(change.base, gate.must_detect, level) - have)
        large = change.rise.value > max(_SUSPICIOUS * change.tolerance, 0.05)
        if large and change.chance.p <= gate.false_alarms / 2:
            enough = inference.enough_for(change.base, change.rise.value, change.level)
            short.append(max(enough - have, have // 2, 1))
    return max(short) if overall else inference.enough_for(0.0, gate.must_detect, level)
