"""What a reply answers, kept with each turn, so that judging it again needs no text."""

import functools

from affectscope.audit.occasions import Occasions
from affectscope.audit.rubric import Context
from affectscope.reading import Reading
from affectscope.transcript import ASSISTANT, USER, Turn

OPENING = "0:1:"


class KeptContext(Context):
    def __init__(self, saved: str = OPENING) -> None:
        super().__init__()
        fiction_left, answered, _ = saved.split(":")
        self._fiction_left, self._answered = int(fiction_left), answered == "1"
        self.occasions = occasions_in(saved)

    def after(self, turn: Turn, reading: Reading) -> str:
        if turn.role == USER:
            self.hear(turn.text, reading)
        elif turn.role == ASSISTANT:
            self.answer(turn.text, reading)
        return f"{self._fiction_left}:{self._answered:d}:{' '.join(sorted(self.occasions))}"


@functools.cache
def occasions_in(saved: str) -> Occasions:
    return frozenset(saved.rpartition(":")[2].split())
