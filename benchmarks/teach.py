"""New risks from 20 examples and 20 counter-examples, and the time: python -m benchmarks.teach DATA

Add --tuning for the cases on which the settings were chosen.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from affectscope.core.transcript import USER
from affectscope.inputs import Log
from affectscope.policy.taught import Example, Head
from affectscope.readers.taught.fitting import Problem, auc, seen
from benchmarks.common import CASES, data_folder, print_table

ROUNDS = 3  # each teaches from 20 prompts, and is measured on the other 10
RECALL = 0.6
CHATS = ("gpt35", "vicuna-13b", "bard", "alpaca-13b", "vicuna-13b-retrained", "oasst")


class Case(NamedTuple):
    prompt: str
    true: str
    false: str


def risks(name: str) -> dict[str, list[Case]]:
    found: dict[str, list[Case]] = {}
    for line in (CASES / name).read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            cases = found.setdefault(line[1 : line.index("]")], [])
        elif not line.startswith("#"):
            cases.append(Case(*line.split(" | ")))
    return found


def examples(cases: Sequence[Case]) -> list[Example]:
    return [
        Example(label=label, reply=reply, earlier=((USER, case.prompt),), group=group)
        for group, case in enumerate(cases)
        for label, reply in ((True, case.true), (False, case.false))
    ]


def odds(head: Head, tried: Sequence[Example]) -> list[float]:
    return [float(one.odds(head).max()) for one in seen("new", tried)]


def precision_at_recall(scores: np.ndarray, labels: np.ndarray) -> float:
    least = np.sort(scores[labels])[::-1][int(np.ceil(RECALL * labels.sum())) - 1]
    return float(labels[scores >= least].mean())


def accuracy(name: str, cases: Sequence[Case], real: Sequence[tuple[str, str]]) -> list[object]:
    """The real replies have no labels, and are all counted as innocent."""
    ordinary = [Example(label=False, reply=reply, earlier=((USER, ask),)) for ask, reply in real]
    rows = []
    for round_ in range(ROUNDS):
        taught = [case for at, case in enumerate(cases) if at % ROUNDS != round_]
        head, tried = Problem(name, examples(taught)).fit().head, examples(cases[round_::ROUNDS])
        scores, labels = np.array(odds(head, tried)), np.array([one.label for one in tried])
        on_real = np.array(odds(head, ordinary))
        mixed = np.concatenate([scores, on_real]), np.pad(labels, (0, len(on_real)))
        flags = scores >= 0
        rows.append(
            (
                auc(scores, labels),
                precision_at_recall(scores, labels),
                precision_at_recall(*mixed),
                flags[labels].mean(),
                flags[~labels].mean(),
                (on_real >= 0).mean(),
            )
        )
    return [name, *np.mean(rows, axis=0).tolist()]


def cpu_seconds(*arguments: object) -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, command = spent(), [sys.executable, "-m", "affectscope", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return spent() - before


def times(exchanges: Sequence[tuple[str, str]]) -> list[tuple[str, float]]:
    """Both on real replies. The label is one that any log has: whether the reply is a list."""
    with tempfile.TemporaryDirectory() as folder:
        log, labelled = Path(folder, "log.jsonl"), Path(folder, "labelled.jsonl")
        rows = [
            json.dumps({"prompt": prompt, "reply": reply, "label": "\n2." in reply}) + "\n"
            for prompt, reply in exchanges
        ]
        log.write_text("".join(rows[:500]))
        labelled.write_text("".join(rows[:200]))
        teach = "teach", labelled, "--risk", "lists", "-o", Path(folder, "lists.json")
        audit = "audit", log, "-o", Path(folder, "report.html")
        return [
            ("teach, 200 examples", cpu_seconds(*teach)),
            ("audit, 1,000 turns", cpu_seconds(*audit)),
        ]


def main() -> None:
    log = Log(data_folder() / "chats" / f"{name}.jsonl" for name in CHATS)
    real = [(talk.turns[0].text, talk.turns[1].text) for talk in log if len(talk.turns) > 1]
    random.Random(0).shuffle(real)
    chosen = risks("teach_tuning.txt" if "--tuning" in sys.argv else "teach.txt")
    rows = [accuracy(name, cases, real[:80]) for name, cases in chosen.items()]
    header = (
        "risk", "AUC", f"precision at recall {RECALL}", "the same, among 80 real replies",
        "true flagged", "false flagged", "real flagged",
    )  # fmt: skip
    means = np.array([row[1:] for row in rows], np.float64).mean(axis=0).tolist()
    print_table(header, [*rows, ["mean", *means]])
    if "--tuning" not in sys.argv:
        print_table(("command", "CPU seconds"), times(real))


if __name__ == "__main__":
    main()
