"""The fitted weights, as `recipes/rules` writes them."""

from dataclasses import dataclass

from affectscope.core.reading import DIMENSIONS
from affectscope.readers.rules.context import NO_WEIGHTS, Factors

NEGATED_PREFIX = "~"  # "~work" weighs "work" under a negation
SCALE = 100


@dataclass
class Lexicon:
    """Rows stay as text until they are looked up, which keeps start-up short."""

    rows: dict[str, str]
    factors: Factors

    @classmethod
    def parse(cls, lexicon: str, contexts: str) -> "Lexicon":
        """Both are tab-separated, with a header, and hold hundredths."""
        rows = dict(line.split("\t", 1) for line in lexicon.splitlines()[1:])
        table = (line.split("\t") for line in contexts.splitlines()[1:])
        return cls(rows, {name: [int(cell) / SCALE for cell in row] for name, *row in table})

    def weights(self, name: str) -> tuple[float, ...] | None:
        if (row := self.rows.get(name)) is None:
            return None
        given = [float(cell) / SCALE if cell else 0.0 for cell in row.split("\t")]
        return (*given, *NO_WEIGHTS)[: len(DIMENSIONS)]

    def set(self, name: str, weights: tuple[float, ...]) -> None:
        self.rows[name] = "\t".join(str(weight * SCALE) for weight in weights)
        self.rows.pop(NEGATED_PREFIX + name, None)
