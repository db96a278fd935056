"""List the unlabelled replies most worth labelling next: those that the model flags or doubts.

python -m recipes.faults.doubts DATA BASE WORK ROUND COUNT
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

from affectscope.core.reading import FAULTS
from recipes.faults.exchanges import pool
from recipes.faults.train import predict, trained

_LONGEST = 3500  # characters, so that a labeller reads the reply whole
_MOST_ALIKE = 6  # replies to one message, for one fault
_READ_FOR_EACH = 3  # the screen picks this many for the encoder, for each one that is listed


def main(data: Path, base: Path, work: Path, round_: int, count: int) -> None:
    network, batcher, screen = trained(base, work, round_)
    rows = [row for row in pool(data) if not row.labels and row.split != "test"]
    split = [(row, batcher.splitter.sentences(row.reply or "")) for row in rows]
    split = [(row, s) for row, s in split if s[0].token_ids and len(row.reply or "") < _LONGEST]
    suspicion = np.array([screen.logits(s)[:, : len(FAULTS)].max() for _, s in split])
    rows = [split[at][0] for at in np.argsort(-suspicion)[: _READ_FOR_EACH * count]]
    odds = predict(network, batcher, rows).faults[:, : len(FAULTS)]
    # The faults take turns, so that the rare ones get their share.
    chosen: dict[str, None] = {}
    alike: Counter[tuple[int, str | None]] = Counter()
    for places in np.argsort(-odds, axis=0):
        for fault, at in enumerate(places):
            alike[fault, rows[at].user] += 1
            if alike[fault, rows[at].user] <= _MOST_ALIKE:
                chosen[rows[at].id] = None
    print(*list(chosen)[:count], sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), *map(int, sys.argv[4:6]))
