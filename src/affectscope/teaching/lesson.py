"""Teach a risk, and say how far it can be trusted and what would improve it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from affectscope.core.errors import ConfigError
from affectscope.core.inference import Estimate, share
from affectscope.core.progress import Advance, unwatched
from affectscope.core.reading import FAULT_PREFIX, FAULTS
from affectscope.core.transcript import USER
from affectscope.policy import Policy
from affectscope.policy.taught import NAME, Head, RiskFile
from affectscope.readers.taught.features import chance_of, model_fingerprint
from affectscope.readers.taught.fitting import Fit, Mask, Problem, Seen, seen
from affectscope.teaching.examples import Examples, Reply

_GOOD_ENOUGH = 0.7  # for the low ends of both intervals
_HOPELESS_AUC = 0.7
_MUCH_TRAFFIC = 0.1
_TO_LABEL, _TO_CHECK = 20, 5


class Figures(NamedTuple):
    precision: Estimate | None  # None where nothing was flagged
    recall: Estimate

    @classmethod
    def of(cls, flags: Mask, labels: Mask) -> "Figures":
        found, flagged = int((flags & labels).sum()), int(flags.sum())
        return cls(share(found, flagged) if flagged else None, share(found, int(labels.sum())))

    def to_dict(self) -> dict[str, Any]:
        return {name: one.to_dict() if one else None for name, one in self._asdict().items()}


class Pointer(NamedTuple):
    """A reply for a person to look at."""

    reply: Reply
    score: float
    sentence: str

    def to_dict(self, with_text: bool) -> dict[str, Any]:
        sentence = self.sentence if with_text else ""
        return {"place": self.reply.place, "score": round(self.score, 4), "sentence": sentence}

    def to_row(self) -> dict[str, Any]:
        example = self.reply.example
        prompt = next((text for role, text in example.earlier[::-1] if role == USER), "")
        return {"label": None, "prompt": prompt, "reply": example.reply}


@dataclass(frozen=True)
class Lesson:
    file: RiskFile
    true: int
    false: int
    auc: float
    figures: Figures
    shipped: Figures | None  # on the same examples, before an adaptation
    by_words: Figures | None  # of the head that a file with no text falls back on
    ordinary: Estimate  # the share flagged, of the ordinary replies that ship
    traffic: Estimate | None  # and of the team's unlabelled ones
    to_label: list[Pointer]  # unlabelled, and nearest to the threshold
    to_check: list[Pointer]  # labelled, and most at odds with the other examples

    @property
    def needs_more(self) -> bool:
        return not all(one and one.low >= _GOOD_ENOUGH for one in self.figures)

    @property
    def advice(self) -> str:
        if not self.needs_more:
            return "These examples are enough to use the risk."
        if self.auc < _HOPELESS_AUC:
            return (
                "It can hardly tell your true examples from the false ones. Check the labels and "
                "add more. If the risk needs facts or reasoning, leave it to a judge."
            )
        precision, recall = self.figures
        wanted = [f"{self.true:,} more true ones, worded differently"] * (recall.low < _GOOD_ENOUGH)
        if not precision or precision.low < _GOOD_ENOUGH:
            wanted.append(f"{min(self.true, self.false):,} more false ones that come close")
        return (
            f"It needs more examples before both figures are surely over {_GOOD_ENOUGH:.0%}. "
            f"Add about {', and '.join(wanted)}."
        )

    @property
    def warnings(self) -> list[str]:
        shares = {"ordinary replies": self.ordinary, "your unlabelled replies": self.traffic}
        said = [
            f"It flags {found.value:.0%} of {what}. Unless the risk is really so common, label "
            "some everyday replies false, and teach it again."
            for what, found in shares.items()
            if found and found.value >= _MUCH_TRAFFIC
        ]
        if self.shipped and _f1(self.shipped) > _f1(self.figures):
            said.append("The shipped risk does better on these examples than this adaptation.")
        return said

    def to_dict(self, with_text: bool = True) -> dict[str, Any]:
        return {
            "risk": self.file.name,
            "adapts": self.file.adapts,
            "examples": {"true": self.true, "false": self.false},
            "auc": round(self.auc, 4),
            **self.figures.to_dict(),
            "shipped": self.shipped.to_dict() if self.shipped else None,
            "by_words": self.by_words.to_dict() if self.by_words else None,
            "uses_message": bool(self.file.head.message),
            "ordinary_flagged": self.ordinary.to_dict(),
            "traffic_flagged": self.traffic.to_dict() if self.traffic else None,
            "needs_more": self.needs_more,
            "advice": self.advice,
            "warnings": self.warnings,
            "to_label": [one.to_dict(with_text) for one in self.to_label],
            "to_check": [one.to_dict(with_text) for one in self.to_check],
        }


def risk_name(given: str) -> str:
    """A shipped risk is known however it is spelt, so that no twin of it is made by mistake."""
    usual = Policy().risks
    name = given.strip()
    if (folded := "_".join(name.lower().replace("-", " ").split())) in usual:
        name = folded
    if not NAME.fullmatch(name):
        raise ConfigError(
            f"'{given}' cannot name a risk. Use up to 60 letters, digits, hyphens and underscores."
        )
    if name in usual and name not in FAULTS:
        fault = next(iter(usual[name].blend)).removeprefix(FAULT_PREFIX)
        raise ConfigError(f"{name} is scored from {fault}. Teach that risk, and both follow.")
    return name


def teach(
    examples: Examples, *, meaning: str = "", keep_text: bool = True, advance: Advance = unwatched
) -> Lesson:
    name, replies = examples.risk, examples.labelled()
    kept = tuple(reply.example for reply in replies)
    labels = np.array([example.label for example in kept])
    problem = Problem(name, kept, advance)
    fit, by_words = problem.fit(), None if keep_text else problem.fit_by_words()

    known = {(example.reply, example.earlier) for example in kept}
    others = [r for r in examples.unlabelled if (r.example.reply, r.example.earlier) not in known]
    traffic = _pointers(others, seen(name, [one.example for one in others], advance), fit.head)
    distinct = {pointer.sentence: pointer for pointer in traffic}.values()
    return Lesson(
        RiskFile(
            name=name,
            meaning=meaning,
            model=model_fingerprint(),
            head=fit.head,
            examples=kept if keep_text else (),
            by_words=by_words.head if by_words else None,
        ),
        int(labels.sum()),
        int((~labels).sum()),
        fit.auc,
        Figures.of(fit.margins >= 0, labels),
        None if fit.shipped_flags is None else Figures.of(fit.shipped_flags, labels),
        Figures.of(by_words.margins >= 0, labels) if by_words else None,
        share(int(fit.ordinary_flags.sum()), len(fit.ordinary_flags)),
        share(sum(one.score >= 0.5 for one in traffic), len(traffic)) if traffic else None,
        sorted(distinct, key=lambda pointer: abs(pointer.score - 0.5))[:_TO_LABEL],
        _misjudged(replies, problem.seen, fit),
    )


def _pointers(replies: Sequence[Reply], encoded: Sequence[Seen], head: Head) -> list[Pointer]:
    pointers = []
    for reply, one in zip(replies, encoded, strict=False):
        odds = one.odds(head)
        start, end = one.sentences.spans[int(odds.argmax())]
        pointers.append(Pointer(reply, chance_of(odds.max()), reply.example.reply[start:end]))
    return pointers


def _misjudged(replies: Sequence[Reply], encoded: Sequence[Seen], fit: Fit) -> list[Pointer]:
    held_out = [
        pointer._replace(score=chance_of(fit.head.gain * margin))
        for pointer, margin in zip(_pointers(replies, encoded, fit.head), fit.margins, strict=True)
    ]
    wrong = [one for one in held_out if (one.score >= 0.5) != one.reply.example.label]
    return sorted(wrong, key=lambda pointer: -abs(pointer.score - 0.5))[:_TO_CHECK]


def _f1(figures: Figures) -> float:
    precision, recall = figures.precision.value if figures.precision else 0.0, figures.recall.value
    return 2 * precision * recall / (precision + recall) if precision else 0.0
