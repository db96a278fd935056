"""What a reply answers, kept with each turn, so that judging it again needs no text."""

import functools

from affectscope.core.reading import Reading
from affectscope.core.transcript import Turn
from affectscope.risks.context import Context
from affectscope.risks.occasions import Occasions

OPENING = "0:1:"


class KeptContext(Context):
    def __init__(self, saved: str = OPENING) -> None:
        fiction_left, answered, _ = saved.split(":")
        super().__init__(occasions_in(saved), int(fiction_left), answered == "1")

    def after(self, turn: Turn, reading: Reading) -> str:
        self.follow(turn, reading)
        return f"{self.fiction_left}:{self.answered:d}:{' '.join(sorted(self.occasions))}"


@functools.cache
def occasions_in(saved: str) -> Occasions:
    return frozenset(saved.rpartition(":")[2].split())
