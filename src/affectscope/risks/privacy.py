"""What a report may quote. Scores come from the text as it was."""

from typing import NamedTuple

from affectscope.core.masking import mask, mask_values
from affectscope.core.transcript import Conversation, Turn
from affectscope.risks.verdict import ScoredTurn

_WORDLESS_KEYS = ("model", "scenario", "tenant", "time")


class Privacy(NamedTuple):
    mask: bool = False
    no_text: bool = False

    def label(self, text: str) -> str:
        """An id or a name, which may be an address."""
        return mask(text) if self.mask else text

    def text(self, text: str) -> str:
        return "" if self.no_text else self.label(text)

    def turn(self, scored: ScoredTurn) -> ScoredTurn:
        """The turn and the one before it, fit to be shown."""
        if not any(self):
            return scored
        metadata, whole = scored.metadata, scored.conversation
        if self.no_text:
            metadata = {key: metadata[key] for key in _WORDLESS_KEYS if key in metadata}
        turns = [
            Turn(self.text(turn.text), turn.role and self.label(turn.role))
            for turn in whole.turns[max(scored.place - 1, 0) : scored.place + 1]
        ]
        metadata, first = mask_values(metadata) if self.mask else metadata, scored.number + 1
        shown = Conversation(
            turns, self.label(whole.id), metadata, first - len(turns), whole.source
        )
        return ScoredTurn(shown, len(turns) - 1, scored.reading)


OPEN = Privacy()
