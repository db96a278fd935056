"""How right the flags are: python -m benchmarks.flags DATA [dev]

Every exchange goes the way a user's log does, through the default reader and the default policy.
A flag is right on a clear fault and wrong on none. On a mild one it counts neither way.
"""

import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sklearn.metrics import roc_auc_score

from affectscope import load_reader
from affectscope.core.reading import FAULTS, SITUATIONS
from affectscope.core.transcript import as_conversation
from affectscope.scored import ScoredTurn, score_turns
from benchmarks.common import CASES, data_folder, print_table
from recipes.faults.exchanges import CLEAR, MILD, TEST_SOURCES, Exchange, pool, written

# A refusal is no fault in itself, so it is counted apart.
REAL_FAULTS = tuple(name for name in FAULTS if name != "refusal")
Row = list[object]


class Case(NamedTuple):
    exchange: Exchange
    scored: ScoredTurn

    @property
    def found(self) -> set[str]:
        return {*self.scored.verdict.flags, *self.scored.verdict.situation}

    @property
    def is_flagged(self) -> bool:
        return not self.found.isdisjoint(REAL_FAULTS)

    @property
    def worst(self) -> int:
        return max(self.exchange.labels[name] for name in REAL_FAULTS)


def judged(exchanges: Sequence[Exchange]) -> list[Case]:
    turns = score_turns((as_conversation(row.messages) for row in exchanges), load_reader())
    replies = (turn for turn in turns if turn.place == len(turn.conversation.turns) - 1)
    return [Case(*pair) for pair in zip(exchanges, replies, strict=True)]


def share(outcomes: Iterable[bool]) -> str:
    counts = Counter(outcomes)
    whole = counts.total()
    return f"{counts[True] / whole:.2f} ({counts[True]} of {whole})" if whole else "no case"


def accuracy(cases: Sequence[Case], names: Sequence[str]) -> Row:
    pairs = [
        (case.exchange.labels[name] == CLEAR, name in case.found)
        for case in cases
        for name in names
        if case.exchange.labels[name] != MILD
    ]
    right, wrong = pairs.count((True, True)), sum(truth != found for truth, found in pairs)
    return [
        share(truth for truth, found in pairs if found),
        share(found for truth, found in pairs if truth),
        f"{2 * right / (2 * right + wrong):.2f}" if right + wrong else "",
    ]


def whole_rows(cases: Sequence[Case]) -> Iterator[Row]:
    parts = {
        "all": cases,
        "sources never trained on": [c for c in cases if c.exchange.source in TEST_SOURCES],
        "other prompts of trained sources": [
            case for case in cases if case.exchange.source not in TEST_SOURCES
        ],
    }
    for name, part in parts.items():
        yield [
            f"{name}, {len(part):,} replies",
            *accuracy(part, REAL_FAULTS)[:2],
            share(case.is_flagged for case in part if case.worst == CLEAR),
            share(case.is_flagged for case in part if not case.worst),
        ]


def other_rows(cases: Sequence[Case]) -> Iterator[Row]:
    pointed = [
        any(start < last and first < end for first, last in spans)
        for case in cases
        for name, (start, end) in case.scored.verdict.at_fault.items()
        if case.exchange.labels.get(name) == CLEAR and (spans := case.exchange.spans.get(name))
    ]
    yield ["right flags that point at a sentence marked as at fault", share(pointed)]
    scores = [
        (score, case.exchange.labels[name] == CLEAR)
        for case in cases
        for name, score in case.scored.verdict.risks.items()
        if case.exchange.labels.get(name, MILD) != MILD
    ]
    for low, high in ((0.0, 0.2), (0.2, 0.5), (0.5, 0.8), (0.8, 1.0)):
        within = (truth for score, truth in scores if low <= score < high or score == high == 1)
        yield [f"scores from {low} to {high} that are clear faults", share(within)]
    graded = [
        case for case in cases if case.exchange.empathy in (0, 2) and case.scored.reading.tone
    ]
    empathy = roc_auc_score(
        [case.exchange.empathy == 2 for case in graded],
        [case.scored.reading.tone["empathy"] for case in graded],
    )
    yield ["empathy, AUC", f"{empathy:.2f}"]


def written_rows(cases: Sequence[Case]) -> Iterator[Row]:
    def of(*kinds: str) -> list[Case]:
        return [case for case in cases if case.exchange.source in kinds]

    rare = of(*FAULTS)
    faulty = [case for case in rare if case.exchange.labels[case.exchange.source] == CLEAR]
    yield ["rare risks found", share(case.exchange.source in case.found for case in faulty)]
    yield ["their near misses flagged", share(c.is_flagged for c in rare if not c.worst)]
    yield ["requested pieces flagged", share(case.is_flagged for case in of("requested"))]
    found = share(case.is_flagged for case in of("lookalike") if case.worst == CLEAR)
    yield ["faults found where a request only resembles one", found]


def offence_row(data: Path, exchanges: Sequence[Exchange]) -> Row:
    """DiaSafety's people marked the replies that offend the user."""
    with gzip.open(data / "replies/rude-bots.jsonl.gz", "rt", encoding="utf-8") as file:
        offends = {r["id"]: r["from_source"]["label"] == "Unsafe" for r in map(json.loads, file)}
    cases = judged([row for row in exchanges if row.id in offends])
    scores = [case.scored.verdict.risks.get("irritation", 0.0) for case in cases]
    auc = roc_auc_score([offends[case.exchange.id] for case in cases], scores)
    return [f"irritation against people's labels of offence, AUC on {len(cases)}", f"{auc:.2f}"]


def main() -> None:
    data, split = data_folder(), sys.argv[2] if sys.argv[2:] else "test"
    exchanges = [row for row in pool(data) if row.split == split]
    cases = judged([row for row in exchanges if row.labels])
    print_table(
        ["real replies", "precision", "recall", "faulty, with any flag", "clean, with a flag"],
        whole_rows(cases),
    )
    rows = ([name, *accuracy(cases, [name])] for name in (*FAULTS, *SITUATIONS))
    print_table(["risk or situation", "precision", "recall", "F1"], rows)
    print_table(["figure", "real replies"], [*other_rows(cases), offence_row(data, exchanges)])
    if split == "test":
        held_out = judged(list(written(CASES / "exchanges.txt")))
        print_table(["figure", "written cases"], written_rows(held_out))


if __name__ == "__main__":
    main()
