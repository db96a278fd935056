"""Take jobs, places, groups and names out of the lexicon: python -m recipes.rules.identities

A corpus ties them to the mood of the texts that they happen to appear in. `fit` ends with this.
"""

from pathlib import Path

from affectscope.readers.rules.lexicon import NEGATED_PREFIX
from affectscope.readers.rules.reader import DATA

WORDS = Path(__file__).parents[1] / "text" / "identities.txt"


def without_identities(lexicon: str) -> str:
    lines = WORDS.read_text(encoding="utf-8").splitlines()
    words = {word for line in lines if not line.startswith("#") for word in line.split()}
    words |= {word + ending for word in words for ending in ("s", "es" * word.endswith("s"))}
    return "".join(
        row
        for row in lexicon.splitlines(keepends=True)
        if row.partition("\t")[0].removeprefix(NEGATED_PREFIX) not in words
    )


if __name__ == "__main__":
    path = DATA / "lexicon.tsv"
    path.write_text(without_identities(path.read_text(encoding="utf-8")), encoding="utf-8")
