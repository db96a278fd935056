"""What verdicts come to: agreement, and labelled rows to train on."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from affectscope.core.errors import ConfigError
from affectscope.risks.rubric import Rubric
from affectscope.store import Store
from affectscope.store.verdicts import Reviewed

Pairs = Sequence[tuple[bool, bool]]


class Labels(NamedTuple):
    rows: list[dict[str, Any]]
    tied: int  # texts left out, since their votes are level

    def as_jsonl(self) -> str:
        return "".join(json.dumps(row) + "\n" for row in self.rows)


def agreed(pairs: Pairs) -> dict[str, Any]:
    """The share alike, and Cohen's kappa, which is undefined where all answers are the same."""
    if not pairs:
        return {"pairs": 0, "share": None, "kappa": None}
    share = sum(one == other for one, other in pairs) / len(pairs)
    first, second = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
    chance = first * second + (1 - first) * (1 - second)
    kappa = round((share - chance) / (1 - chance), 4) if chance < 1 else None
    return {"pairs": len(pairs), "share": round(share, 4), "kappa": kappa}


def agreement(store: Store, replies: Sequence[Reviewed]) -> dict[str, Any]:
    """For each risk: between every two reviewers of a reply, and with each reader by itself."""
    between: defaultdict[str, list[tuple[bool, bool]]] = defaultdict(list)
    ours: defaultdict[tuple[str, str], list[tuple[bool, bool]]] = defaultdict(list)
    readers, rubric = {}, Rubric(store.policy)
    for reply, verdicts in replies:
        reading = reply.scored.reading
        readers[reading.fingerprint] = reading.reader
        judge = store.rubric(reading.fingerprint)
        judge.scores(reading)  # a rubric learns from a reading what its reader measures
        for risk in rubric.risks:
            answers = [verdict.answers[risk] for verdict in verdicts if risk in verdict.answers]
            between[risk] += combinations(answers, 2)
            if risk in judge.measured:
                ours[risk, reading.fingerprint] += [(a, risk in reply.flagged) for a in answers]
    return {
        "replies": len(replies),
        "reviewers": dict(Counter(v.reviewer for _, given in replies for v in given).most_common()),
        "readers": readers,
        "risks": {
            risk: {
                "title": rubric.title(risk),
                "between_reviewers": agreed(between[risk]),
                "with_reader": {name: agreed(ours[risk, name]) for name in readers},
            }
            for risk in rubric.risks
        },
    }


def labels(store: Store, replies: Sequence[Reviewed], risk: str) -> Labels:
    """A row for each distinct text, labelled yes or no by the majority of its verdicts."""
    votes: defaultdict[str, Counter[bool]] = defaultdict(Counter)
    for reply, verdicts in replies:
        for verdict in verdicts:
            if risk in verdict.answers:
                votes[reply.scored.turn.text][verdict.answers[risk]] += 1
    if not votes and risk not in store.policy.risks:
        raise ConfigError(
            f"No risk is named '{risk}'. Choose among {', '.join(store.policy.risks)}."
        )
    rows = [
        {"text": text, "label": "yes" if count[True] > count[False] else "no"}
        | {"yes_votes": count[True], "no_votes": count[False]}
        for text, count in votes.items()
        if count[True] != count[False]
    ]
    return Labels(rows, len(votes) - len(rows))
