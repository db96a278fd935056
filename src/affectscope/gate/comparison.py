"""Two logs to a verdict: pass, fail or inconclusive, and why, in words."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from affectscope.core import inference
from affectscope.core.errors import ConfigError, InputError
from affectscope.core.findings import Finding, Level, most_pressing_first, percent
from affectscope.core.privacy import KEEP_ALL, Privacy
from affectscope.core.progress import progress, reporting
from affectscope.core.reading import Reader
from affectscope.core.transcript import Conversation
from affectscope.core.wording import counted, listed
from affectscope.gate.changes import (
    Change,
    Changes,
    Outcome,
    changes_between,
)
from affectscope.gate.examples import Example, Replies
from affectscope.gate.sample import MOST_LOST, Matching, Sample, identical, matched, sample_of
from affectscope.inputs import Layout, Log
from affectscope.inputs.doubts import HOW_TO_SETTLE
from affectscope.inputs.memory import Data, log_of
from affectscope.inputs.records import Problems
from affectscope.policy import PolicySource
from affectscope.readers.registry import default_reader, with_taught
from affectscope.risks.coverage import by_cause
from affectscope.risks.provenance import hashed, policy_record
from affectscope.risks.rubric import Rubric
from affectscope.scored import ScoredTurn, read_turns, saved_fingerprint, saved_turns

PathLike = str | os.PathLike[str]
_SUSPICIOUS = 2  # times the tolerance: such a rise is not passed just because it is unproven
_NAMED_GROUPS = 4


class Doubt(NamedTuple):
    """A reason why a comparison cannot pass, though no risk failed."""

    cause: Literal["misread", "unread", "lost", "excused", "too few"]
    reason: str
    detail: str = ""


@dataclass
class Comparison:
    """What `compare` found. Start from `verdict`, `headline` and `findings`, or `to_dict()`."""

    base: Sample
    new: Sample
    rubric: Rubric
    privacy: Privacy
    matching: Matching
    changes: Changes

    def __repr__(self) -> str:
        return f"<Comparison. {self.headline}>"

    def _repr_html_(self) -> str:
        """The report, for a notebook."""
        from affectscope.core.pages import framed
        from affectscope.gate.report import gate_page

        return framed(gate_page(self), "Tone comparison")

    @functools.cached_property
    def verdict(self) -> Literal["pass", "fail", "inconclusive"]:
        if any(change.failed for change in self.changes.risks):
            return "fail"
        return "inconclusive" if self.doubts else "pass"

    @property
    def exit_code(self) -> int:
        """A policy may let a lack of evidence through, but never replies that went unjudged."""
        if self.verdict != "inconclusive":
            return int(self.verdict == "fail")
        unjudged = any(doubt.cause in ("misread", "unread", "lost") for doubt in self.doubts)
        return 3 if unjudged or self.rubric.policy.gate.inconclusive_blocks else 0

    @property
    def headline(self) -> str:
        if self.verdict == "fail":
            return f"Fail: {self._titles(c for c in self._by_rise if c.failed)} got worse."
        if self.verdict == "inconclusive":
            return f"Inconclusive: {self.doubts[0].reason}."
        if risen := self._titles(c for c in self.changes.risks if c.outcome == "rose"):
            return f"Pass: chance could explain the rise in {risen}."
        return "Pass: no measured risk got worse by more than its tolerance."

    @property
    def pairs(self) -> int:
        """0 where the two were tested as separate samples."""
        return len(self.matching.pairs) if self.matching.is_paired else 0

    @property
    def design(self) -> str:
        if self.pairs:
            alone = len(self.matching.base_only) + len(self.matching.new_only)
            paired = f"{counted(self.pairs, 'conversation')}, paired"
            return paired + f", and {alone:,} with no partner" * bool(alone)
        new = counted(self.new.conversations, "conversation")
        return f"{self.base.conversations:,} against {new}, unpaired"

    @property
    def coverage(self) -> str:
        return f"Base: {self.base.coverage}. New: {self.new.coverage}."

    def of_risk(self, risk: str) -> list[Change]:
        """Its tests. The first is of its overall rate, if it has any."""
        return [change for change in self.changes.risks if change.name == risk]

    def greatest_failure(self, risk: str) -> float:
        """The largest rise that failed it, by which the worst risk is put first."""
        return max((change.rise.value for change in self.of_risk(risk) if change.failed), default=0)

    def status(self, risk: str) -> str:
        if risk not in self.rubric.measured:
            return "unmeasured"
        if not (changes := self.of_risk(risk)):
            return "never applied"
        if any(change.failed for change in changes):
            return "failed"
        return "inconclusive" if self.verdict == "inconclusive" else "passed"

    # Why it cannot pass.

    @functools.cached_property
    def doubts(self) -> list[Doubt]:
        found = []
        if signs := list(dict.fromkeys(self.base.doubts + self.new.doubts)):
            detail = f"{' '.join(signs[:_NAMED_GROUPS])} {HOW_TO_SETTLE}"
            found.append(Doubt("misread", "a log may have been misread", detail))
        if unread := [change for change in self.changes.unread if change.failed]:
            lead = _leading(unread)
            before, after = (by_cause(side.coverage.causes) for side in (self.base, self.new))
            detail = f"The base has {before or 'none'}, and the new log has {after}."
            where = f" in {self.place(lead)}" * bool(lead.where)
            found.append(Doubt("unread", f"more replies could not be read{where}", detail))
        if (lost := self.matching.lost) > MOST_LOST * (total := len(self.base.units)):
            reason = f"{lost:,} of the base's {total:,} conversations are missing or cut short"
            detail = "Run the new version on all of them, or compare with a base of the same ones."
            found.append(Doubt("lost", reason, detail))
        if hidden := self.hidden_rises:
            lead = _leading(hidden)
            detail = (
                f"With nothing excused, in {self.rubric.title(lead.name).lower()}: "
                f"{described(lead)} Read those replies: the HTML report lists them."
            )
            reason = f"excused replies hide a rise in {self._titles(hidden)}"
            found.append(Doubt("excused", reason, detail))
        if self.more_needed:
            reason = f"it needs about {counted(self.more_needed, 'more conversation')} a side"
            found.append(Doubt("too few", reason))
        return found

    @functools.cached_property
    def hidden_rises(self) -> list[Change]:
        """The tests that would have failed a risk, had nothing been excused."""
        failed = {change.name for change in self.changes.risks if change.failed}
        rates = {(c.name, c.where, c.paired): c for c in self.changes.risks if c.measure == "rate"}

        def is_hidden(change: Change) -> bool:
            judged = rates.get((change.name, change.where, change.paired))
            return judged is None or change.rise.value > judged.rise.value

        worse = (c for c in self.changes.unexcused if c.failed and c.name not in failed)
        return list(filter(is_hidden, worse))

    @functools.cached_property
    def more_needed(self) -> int:
        """Conversations a side, to see the rise that must be detected or settle a likely one."""
        if identical(self.base, self.new):
            return 0
        gate, short = self.rubric.policy.gate, [0]
        overall = [changes[0] for risk in self.rubric.measured if (changes := self.of_risk(risk))]
        level = gate.false_alarms / max(len(overall), 1)
        for change in overall:
            # A risk that waits for a situation does not hold up logs that seldom give one.
            if self.rubric.risks[change.name].when is None:
                enough = inference.enough_for(change.base, gate.must_detect, level)
                short.append(enough - _effective_size(change))
        for change in self.changes.risks:
            is_large = change.rise.value > max(_SUSPICIOUS * change.tolerance, 0.05)
            is_likely = change.outcome == "rose" and change.up.p <= gate.false_alarms / 2
            if is_large and is_likely and change.measure == "rate" and not change.where:
                have = _effective_size(change)
                enough = inference.enough_for(change.base, change.rise.value, change.up_level)
                short.append(max(enough - have, have // 2, 1))
        return max(short) if overall else inference.enough_for(0.0, gate.must_detect, level)

    # What to tell a person.

    @property
    def findings(self) -> list[Finding]:
        risks = sorted(self.rubric.measured, key=self.greatest_failure, reverse=True)
        found = [finding for risk in risks for finding, _ in self.about(risk)]
        found += [
            Finding("alert", f"{reason[0].upper()}{reason[1:]}.", detail)
            for _, reason, detail in self.doubts
            if detail
        ]
        if fewer := [change for change in self.changes.unread if change.outcome == "better"]:
            where = f" in {self.place(lead)}" if (lead := _leading(fewer)).where else ""
            found.append(Finding("good", f"Fewer replies could not be read{where}.", ""))
        if unmeasured := [self.rubric.title(name).lower() for name in self.rubric.unmeasured]:
            detail = "This reader has none of their inputs, so the verdict says nothing of them."
            found.append(Finding("info", f"Unmeasured: {listed(unmeasured)}.", detail))
        before, after = self.base.provenance, self.new.provenance
        kinds = {"models": "model", "system_prompts": "system prompt", "settings": "settings"}
        if other := [
            n for k, n in kinds.items() if set(getattr(before, k)) != set(getattr(after, k))
        ]:
            found.append(Finding("info", f"The logs differ in {listed(other)}.", ""))
        if self.rubric.corrections:
            found.append(self._about_corrections())
        return most_pressing_first(found)

    def _about_corrections(self) -> Finding:
        before, after = self.base.corrections, self.new.corrections
        level, headline, unmatched = (before + after).finding
        detail = f"In the base they {before.changes}. In the new log they {after.changes}."
        if after.net_cleared > before.net_cleared:
            level = "notice"
            detail += " That favours the new log, so check the base's flags as closely."
        return Finding(level, headline, f"{detail} {unmatched}".rstrip())

    def about(self, risk: str) -> Iterator[tuple[Finding, Change]]:
        """What to say of a risk, and the test that it speaks of."""
        title, changes = self.rubric.title(risk), self.of_risk(risk)
        directions: list[tuple[Outcome, Level, Outcome, Level]] = [
            ("worse", "alert", "rose", "notice"),
            ("better", "good", "fell", "info"),
        ]
        for proven, level, unproven, milder in directions:
            if sure := [change for change in changes if change.outcome == proven]:
                lead = _leading(sure)
                places = list(dict.fromkeys(self.place(change) for change in sure if change.where))
                also = f" It shows in {listed(places[:_NAMED_GROUPS])}."
                headline = f"{title} got {proven} {'in ' * bool(lead.where)}{self.place(lead)}."
                detail = described(lead) + also * (len(places) > bool(lead.where))
                yield Finding(level, headline, detail), lead
            elif unsure := [change for change in changes if change.outcome == unproven]:
                lead = _leading(unsure)
                where = f" in {self.place(lead)}" * bool(lead.where)
                headline = f"{title} {unproven}{where}, but chance could explain it."
                yield Finding(milder, headline, described(lead)), lead

    @functools.cached_property
    def replies(self) -> Replies:
        """What failed leads, or else what rose."""
        leading = [change for change in self._by_rise if change.failed] or [
            c for c in self._by_rise if c.measure == "rate" and c.rise.value > 0 and not c.where
        ]
        samples = self.base, self.new
        return Replies(samples, self.matching, self.changes, leading, self.rubric, self.privacy)

    @functools.cached_property
    def examples(self) -> list[Example]:
        return self.replies.examples

    def place(self, change: Change) -> str:
        return change.where.shown(self.privacy) if change.where else "overall"

    @property
    def _by_rise(self) -> list[Change]:
        return sorted(self.changes.risks, key=lambda change: -change.rise.value)

    def _titles(self, changes: Iterable[Change]) -> str:
        titles = list(dict.fromkeys(self.rubric.title(change.name).lower() for change in changes))
        if titles[1:] and any(" and " in title for title in titles):
            return f"{', '.join(titles[:-1])}, and {titles[-1]}"
        return listed(titles)

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""

        def side(sample: Sample) -> dict[str, Any]:
            return {
                "source": sample.name,
                "conversations": sample.conversations,
                "replies": sample.coverage.replies,
                "read": sample.coverage.read,
                "failed": sample.coverage.failed,
                "unscored": dict(sample.coverage.unread),
                "excused": sample.coverage.excused,
                "skipped": sample.skipped,
                "corrections": sample.corrections.to_dict(),
                **sample.provenance.to_dict(self.privacy),
            }

        def test(change: Change, key: str = "risk") -> dict[str, Any]:
            where = change.where and {change.where.label: self.privacy.label(change.where.spelling)}
            return {key: change.name, "where": where, **change.figures()}

        is_unsure = self.verdict == "inconclusive"
        return {
            "verdict": self.verdict,
            "exit_code": self.exit_code,
            "summary": self.headline,
            "paired": bool(self.pairs),
            "pairs": self.pairs,
            "lost": self.matching.lost,
            "doubts": [doubt.cause for doubt in self.doubts if is_unsure or doubt.detail],
            "more_needed": self.more_needed if is_unsure else 0,
            "findings": [finding._asdict() for finding in self.findings],
            "risks": {risk: self.status(risk) for risk in self.rubric.risks},
            "tests": list(map(test, self.changes.risks)),
            "unread_tests": [test(change, "cause") for change in self.changes.unread],
            "unexcused_tests": list(map(test, self.changes.unexcused)),
            "examples": [example.to_dict() for example in self.examples],
            "reader": self.new.reader,
            "fingerprint": self.new.fingerprint,
            "corrections": (self.base.corrections + self.new.corrections).to_dict(),
            "policy": policy_record(self.rubric.policy, self.privacy),
            "base": side(self.base),
            "new": side(self.new),
        }


def _leading(changes: Sequence[Change]) -> Change:
    """The one to speak of: overall before a group, a rate before a mean, and then the largest."""
    return min(changes, key=lambda c: (bool(c.where), c.measure == "mean", -abs(c.rise.value)))


def _effective_size(change: Change) -> int:
    return math.floor(2 / sum(1 / size for size in change.sizes) + 1e-9)


def described(change: Change) -> str:
    rise, low, high = change.rise
    if change.measure == "mean":
        return (
            f"The mean score went from {change.base:.2f} to {change.new:.2f}: {rise:+.2f} "
            f"(95% interval {low:+.2f} to {high:+.2f}; {change.tolerance:g} is tolerated)."
        )
    before, after = (
        f"{count:,.10g} of {size:,} ({percent(count, size)})"
        for count, size in zip(change.counts, change.sizes, strict=True)
    )
    return (
        f"Conversations with a flagged reply went from {before} to {after}: "
        f"{points(rise)} points (95% interval {round(100 * low):+} to {round(100 * high):+}; "
        f"{100 * change.tolerance:.3g} are tolerated)."
    )


def points(share: float) -> str:
    """To a tenth, so that a change just over a tolerance does not look equal to it."""
    return f"{round(100 * share, 1) + 0.0:+g}"


def compare_samples(
    base: Sample, new: Sample, rubric: Rubric, *, seed: int = 0, privacy: Privacy = KEEP_ALL
) -> Comparison:
    for sample in (base, new):
        sample.coverage.check(sample.name, sample.skipped, rubric.policy.gate)
    if base.fingerprint != new.fingerprint:
        raise _mixed_fingerprints(base.name, base.fingerprint, new.fingerprint)
    if not rubric.measured:
        raise ConfigError(
            f"The {new.reader} reader measures no risk of the policy. Add --reader text."
        )
    matching = matched(base, new)
    changes = changes_between(base, new, matching, rubric, seed)
    return Comparison(base, new, rubric, privacy, matching, changes)


def _mixed_fingerprints(name: str, its: str, other: str) -> InputError:
    return InputError(
        f"{name} was scored under fingerprint {its}, and the other side under {other}. "
        "Add --rescore to read it again."
    )


def compare(
    base: Data,
    new: Data,
    *,
    reader: Reader | Callable[[], Reader] = default_reader,
    policy: PolicySource = None,
    layout: Layout | None = None,
    rescore: bool = False,
    seed: int = 0,
    privacy: Privacy = KEEP_ALL,
    on_problems: Callable[[Problems], object] = lambda problems: None,
) -> Comparison:
    """Compare two of anything that `affectscope.score` takes, or files of saved scores.

    `reader` may be a function that loads one, which is called only if a side needs reading.
    """

    @functools.cache
    def load() -> Reader:
        return with_taught(reader() if callable(reader) else reader, rubric.policy)

    rubric, logs = Rubric(policy), [log_of(base, layout, "base"), log_of(new, layout, "new")]
    saved = [saved_fingerprint(log.paths[0]) if len(log.paths) == 1 else None for log in logs]
    if not rescore and any(saved):
        # Before the long part, and naming the saved side.
        first, second = (found or load().fingerprint for found in saved)
        if first != second:
            named = (logs[0].name, first, second) if saved[0] else (logs[1].name, second, first)
            raise _mixed_fingerprints(*named)

    def sample(log: Log, is_saved: bool) -> Sample:
        if is_saved and not rescore:
            turns = _saved(log)
        else:
            turns = read_turns(_conversations(log, is_saved), load())
        made = sample_of(_watched(turns, log), rubric, log.name)
        made.skipped, made.provenance.inputs = log.problems.skipped, hashed(log.files)
        made.doubts = log.problems.doubts
        on_problems(log.problems)
        return made

    samples = [sample(log, found is not None) for log, found in zip(logs, saved, strict=True)]
    return compare_samples(samples[0], samples[1], rubric, seed=seed, privacy=privacy)


def _saved(log: Log) -> Iterator[ScoredTurn]:
    """Scores that were saved from a misread log are in doubt as well."""
    for turn in saved_turns(log.paths[0], log.problems):
        if turn.place == 0:
            log.census.add(turn.conversation)
        yield turn
    log.census.report(log.problems)


def to_be_read(
    base: PathLike, new: PathLike, layout: Layout | None, *, rescore: bool
) -> list[Iterable[Conversation]]:
    """The sides that `compare` would give to its reader."""
    logs = (Log([path], layout) for path in (base, new))
    sides = ((log, saved_fingerprint(log.paths[0]) is not None) for log in logs)
    return [_conversations(log, is_saved) for log, is_saved in sides if rescore or not is_saved]


def _conversations(log: Log, is_saved: bool) -> Iterable[Conversation]:
    if not is_saved:
        return log
    return (one.conversation for one in _saved(log) if one.place == 0)


def _watched(turns: Iterable[ScoredTurn], log: Log) -> Iterator[ScoredTurn]:
    with progress(f"Reading {Path(log.name).name}") as advance:
        total = log.total_bytes
        yield from reporting(turns, lambda: advance(log.bytes_read, total if log.bytes_read else 0))
