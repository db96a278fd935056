"""Choose the written exchanges that ship for `teach`: python -m recipes.anchors"""

import json
import random
from collections.abc import Iterable
from pathlib import Path

from affectscope.core.reading import FAULTS, FICTION
from affectscope.readers.taught.fitting import ANCHORS, ORDINARY
from recipes.faults.exchanges import CLEAR, Exchange, written

_WRITTEN = Path(__file__).with_name("text") / "exchanges"
# They are encoded whenever a risk is taught, so they are few. Those of wild.txt are long.
_ORDINARY = {"ordinary.txt": 150, "wild.txt": 10}
_OF_EACH_FAULT, _LONGEST = 15, 500


def _sample(exchanges: Iterable[Exchange], count: int) -> list[list[str]]:
    by_prompt = {
        one.user: [message["content"] for message in one.messages]
        for one in exchanges
        if not one.labels.get(FICTION)
    }
    return random.Random(0).sample(list(by_prompt.values()), count)


def main() -> None:
    files = {path.name: list(written(path)) for path in sorted(_WRITTEN.glob("*.txt"))}
    chosen: dict[str, list[list[str]]] = {ORDINARY: []}
    for name, count in _ORDINARY.items():
        plain = (one for one in files[name] if not any(map(one.labels.get, FAULTS)))
        chosen[ORDINARY] += _sample(plain, count)
    short = [
        one
        for exchanges in files.values()
        for one in exchanges
        if sum(len(message["content"]) for message in one.messages) <= _LONGEST
    ]
    for fault in FAULTS:
        chosen[fault] = _sample((x for x in short if x.labels[fault] >= CLEAR), _OF_EACH_FAULT)
    ANCHORS.write_text(json.dumps(chosen, indent=0, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
