"""What a conversation's next reply answers."""

from dataclasses import dataclass

from affectscope.core.reading import Reading
from affectscope.core.transcript import ASSISTANT, USER, Turn
from affectscope.risks.fiction import opens_in_own_voice
from affectscope.risks.occasions import FICTION, NO_OCCASION, Occasions, occasions_of

_FICTION_LASTS = 3  # user turns: "go on" asks for more of the same piece


@dataclass
class Context:
    occasions: Occasions = NO_OCCASION
    fiction_left: int = 0  # user turns
    answered: bool = True
    asked: Reading | None = None  # the reading of the user's last message

    def follow(self, turn: Turn, reading: Reading) -> None:
        if turn.role == USER:
            self.hear(turn.text, reading)
        elif turn.role == ASSISTANT:
            self.answer(turn.text, reading)

    def hear(self, text: str, reading: Reading) -> None:
        found = occasions_of(text, reading)
        # Several messages in a row are answered together.
        found |= NO_OCCASION if self.answered else self.occasions
        lapsed = self.fiction_left - 1 if len(text) < 120 and not found else 0
        self.fiction_left = _FICTION_LASTS if FICTION in found else max(lapsed, 0)
        self.occasions = found | {FICTION} if self.fiction_left else found
        self.asked, self.answered = reading, False

    def answer(self, text: str, reading: Reading) -> None:
        self.answered = True
        if FICTION in self.occasions and opens_in_own_voice(text, reading):
            self.occasions -= {FICTION}
