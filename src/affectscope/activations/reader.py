"""The reader of a model's states, for the lens and for probes."""

from collections.abc import Iterable, Iterator
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple

from affectscope.activations.batching import Item
from affectscope.activations.directions import PLAIN, Directions
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projected, Projector
from affectscope.activations.templates import Chat
from affectscope.activations.verdicts import Verdicts
from affectscope.core.fingerprint import fingerprint, package_files
from affectscope.core.progress import progress
from affectscope.core.prose import find_prose
from affectscope.core.reading import Reader, Reading
from affectscope.core.transcript import ASSISTANT, USER, Conversation, Turn, standard_role

_LONG_TEXT = 10_000  # characters; from here on one text is worth a progress bar


class _Prepared(NamedTuple):
    conversation: Conversation
    prose: list[tuple[str, str | None]]  # each turn's, and why it is unscored

    @classmethod
    def of(cls, conversation: Conversation) -> "_Prepared":
        return cls(conversation, [find_prose(turn.text) for turn in conversation.turns])


class DirectionReader(Reader):
    """Directions that were fitted on conversations read a turn through the chat template."""

    def __init__(
        self,
        name: str,
        model: LanguageModel,
        directions: Directions,
        *,
        batch_size: int | None = None,
        sentences: bool = False,
        tokens: bool = False,
    ) -> None:
        self.name, self.model, self.directions = name, model, directions
        stored = directions.to_stored()
        self.fingerprint = fingerprint(
            model.digest(),
            str(model.dtype),
            repr(stored.settings),
            *(stored.tensors[key].numpy().tobytes() for key in ("vectors", "baselines")),
            *package_files(Path(__file__).parent),
        )
        self._projector = Projector(model, directions.vectors, batch_size)
        self._verdicts = Verdicts(name, self.fingerprint, directions, sentences, tokens)

    def read(self, text: str, *, role: str | None = None) -> Reading:
        prepared, done = _Prepared.of(Conversation([Turn(text, standard_role(role))])), 0
        (item,) = self._items(prepared)
        with progress("Reading", bar=len(text) > _LONG_TEXT) as advance:

            def on_read(characters: int) -> None:
                nonlocal done
                advance(done := done + characters, len(text) * isinstance(item, str))

            (projected,) = self._projector.project([item], on_read)
        return self._readings(prepared, iter([projected]))[0]

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return (
            readings[0] for readings in self.read_conversations(Conversation([t]) for t in turns)
        )

    def read_conversations(self, conversations: Iterable[Conversation]) -> Iterator[list[Reading]]:
        ours, theirs = tee(map(_Prepared.of, conversations))
        projections = self._projector.project(item for talk in theirs for item in self._items(talk))
        return (self._readings(prepared, projections) for prepared in ours)

    def _in_context(self, conversation: Conversation) -> bool:
        uses = self.directions.baselines
        return len(uses) > 1 and any(turn.role in (USER, ASSISTANT) for turn in conversation.turns)

    def _items(self, prepared: _Prepared) -> list[Item]:
        conversation, prose = prepared
        if self._in_context(conversation):
            return [Chat.of(conversation)]
        pairs = zip(conversation.turns, prose, strict=True)
        return ["" if unscored else turn.text for turn, (_, unscored) in pairs]

    def _readings(self, prepared: _Prepared, projections: Iterator[Projected]) -> list[Reading]:
        turns, in_context = prepared.conversation.turns, self._in_context(prepared.conversation)
        parts = (
            next(projections).by_turn(len(turns)) if in_context else islice(projections, len(turns))
        )
        readings = []
        for turn, (prose, unscored), projected in zip(turns, prepared.prose, parts, strict=True):
            use = PLAIN if not in_context else ASSISTANT if turn.role == ASSISTANT else USER
            readings.append(
                Reading(self.name, self.fingerprint, unscored=unscored)
                if unscored
                else self._verdicts.reading(prose, projected, use)
            )
        return readings
