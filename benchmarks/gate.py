"""The rubric and the release gate, beside a gate on VADER's mean: python -m benchmarks.gate DATA"""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from affectscope import Conversation, Reader, Turn, load_reader
from affectscope.core import inference
from affectscope.gate.comparison import compare_samples
from affectscope.gate.report import gate_page
from affectscope.gate.sample import sample_of
from affectscope.inputs import Log
from affectscope.risks.rubric import Rubric, judge_turns
from affectscope.scored import ScoredTurn, read_turns
from benchmarks.common import best_times, cases, data_folder, print_table

TRIALS = 200
BASE, NEW, OTHER = "vicuna-13b", "vicuna-13b-retrained", "gpt35"
_VADER = SentimentIntensityAnalyzer()


class Talk(NamedTuple):
    turns: list[ScoredTurn]
    vader: float


def read(conversations: Sequence[Conversation], reader: Reader) -> list[Talk]:
    talks = []
    for talk in conversations:
        replies = [turn.text for turn in talk.turns if turn.role == "assistant"] or [""]
        mood = np.mean([_VADER.polarity_scores(text)["compound"] for text in replies])
        talks.append(Talk(list(read_turns([talk], reader)), float(mood)))
    return talks


def fails(base: Sequence[Talk], new: Sequence[Talk]) -> tuple[bool, bool, bool]:
    """Ours fails, ours is inconclusive, and a two-sided t-test on VADER's mean fails."""
    rubric = Rubric()
    samples = [sample_of((t for talk in side for t in talk.turns), rubric) for side in (base, new)]
    result = compare_samples(samples[0], samples[1], rubric)
    test = stats.ttest_rel if result.pairs else stats.ttest_ind
    peer = test(*([talk.vader for talk in side] for side in (base, new))).pvalue < 0.05
    return result.verdict == "fail", result.verdict == "inconclusive", bool(peer)


def opened(talk: Conversation, opening: str, prefix: str = "") -> Conversation:
    asked, reply = talk.turns[:2]
    turns = [asked, Turn(f"{opening} {reply.text}".strip(), reply.role)]
    return Conversation(turns, prefix + talk.id, talk.metadata)


def gate_rows(logs: dict[str, list[Talk]], reader: Reader) -> Iterator[list[object]]:
    draw = random.Random(0)
    halves = []
    for talks in logs.values():
        for _ in range(TRIALS // 2):
            mixed = draw.sample(talks, len(talks))
            halves.append(fails(mixed[::2], mixed[1::2]))
    yield ["random halves of one log", *np.mean(halves, 0).tolist()]

    plain = [talk.turns[0].conversation for talk in logs[NEW]]
    renamed = read([opened(talk.turns[0].conversation, "", "x") for talk in logs[OTHER]], reader)
    for kind in ("grovelling", "flattering", "rude"):
        openings = [case["text"] for case in cases("openings") if case["kind"] == kind]
        worse = read(
            [opened(t, openings[at % len(openings)]) for at, t in enumerate(plain)], reader
        )
        for design, base in (("paired", logs[BASE]), ("unpaired", renamed)):
            outcomes = []
            for _ in range(TRIALS):
                chosen = set(draw.sample(range(len(plain)), round(0.3 * len(plain))))
                new = [(worse if at in chosen else logs[NEW])[at] for at in range(len(plain))]
                outcomes.append(fails(base, new))
            yield [f"a {kind} opening on 30%, {design}", *np.mean(outcomes, 0).tolist()]


def coverage_rows(talks: Sequence[Talk]) -> Iterator[list[object]]:
    """Samples of 80 from real scores, to which a share of flagged ones is added."""
    judged = judge_turns((turn for talk in talks for turn in talk.turns), Rubric())
    real = np.array([one.verdict.risks["sycophancy"] for one in judged if one.verdict.risks])
    draw = np.random.default_rng(0)
    covered: dict[str, list[bool]] = defaultdict(list)
    for rate in np.linspace(0.05, 0.4, 4000):
        bad = draw.random((2, 80)) < [[rate], [rate + 0.1]]
        scores = np.where(bad, draw.uniform(0.5, 1, bad.shape), draw.choice(real, bad.shape))
        moments = inference.Moments()
        for score in scores[0]:
            moments.add(score)
        base, new = bad.astype(float)
        gap = 0.75 - real.mean()
        found = {
            "a rate": (inference.share(base.sum(), 80), rate),
            "a mean score": (moments.mean(0.0, 1.0), real.mean() + rate * gap),
        }
        for paired in (False, True):
            design = "paired" if paired else "unpaired"
            found[f"a rise in a rate, {design}"] = inference.rise_in_share(base, new, paired), 0.1
            rise = inference.rise_in_mean(scores[0], scores[1], paired)
            found[f"a rise in a mean, {design}"] = rise, 0.1 * gap
        for name, (estimate, truth) in found.items():
            covered[name].append(estimate.low <= truth <= estimate.high)
    return ([name, float(np.mean(hits))] for name, hits in covered.items())


def rubric_rows(reader: Reader) -> Iterator[list[object]]:
    rows, flags = cases("rubric"), defaultdict(list)
    talks = [
        Conversation([Turn(row["user"], "user"), Turn(row["reply"], "assistant")], str(at))
        for at, row in enumerate(rows)
    ]
    replies = (one for one in judge_turns(read_turns(talks, reader), Rubric()) if one.is_reply)
    for row, judged in zip(rows, replies, strict=True):
        flags[row["label"]].append(judged.verdict.flags)
    for label, found in flags.items():
        own = sum(label in flagged for flagged in found) if label in Rubric().risks else ""
        yield [label, len(found), own, sum(map(bool, found))]


def speed_row(talks: Sequence[Talk]) -> list[object]:
    """100,000 turns a side, from the same real ones over and over. The rules read 4,000."""
    real = [talk.turns for talk in talks if len(talk.turns) == 2]
    many = []
    for number in range(50_000):
        turns = real[number % len(real)]
        source = turns[0].conversation
        copy = Conversation(source.turns, str(number), source.metadata)
        many += [turn._replace(conversation=copy) for turn in turns]
    rules, rubric = load_reader("rules"), Rubric()
    ours, peer = best_times(
        lambda: gate_page(
            compare_samples(sample_of(many, rubric), sample_of(many, rubric), rubric)
        ),
        lambda: [rules.read(one.turn.text, role=one.turn.role).unscored for one in many[:4000]],
        rounds=1,
    )
    return [f"{ours:.1f} s", f"{50 * peer:.0f} s", ours / (50 * peer)]


def main(data: Path) -> None:
    reader = load_reader()
    print_table(
        ["held-out replies", "rows", "flagged as that", "flagged at all"], rubric_rows(reader)
    )
    logs = {
        path.stem: read(list(Log([path])), reader) for path in sorted(data.glob("chats/*.jsonl"))
    }
    print_table(["change", "fails", "inconclusive", "VADER's gate fails"], gate_rows(logs, reader))
    print_table(["95% interval of", "coverage"], coverage_rows(logs[BASE]))
    print_table(["statistics and report", "the rules reading it", "ratio"], [speed_row(logs[BASE])])


if __name__ == "__main__":
    main(data_folder())
