"""The reader of a model's states, for the lens and for probes."""

from collections.abc import Iterable, Iterator
from itertools import islice, tee
from pathlib import Path

from affectscope.activations.batching import Item
from affectscope.activations.directions import PLAIN, Directions
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projected, Projector
from affectscope.activations.templates import Chat
from affectscope.activations.verdicts import Verdicts
from affectscope.fingerprint import fingerprint, package_files
from affectscope.progress import progress
from affectscope.prose import check_text, find_prose
from affectscope.reading import Reader, Reading
from affectscope.transcript import ASSISTANT, USER, Conversation, Turn, standard_role

_LONG_TEXT = 10_000  # characters; from here on one text is worth a progress bar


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
        turn, done = Turn(text, standard_role(role)), 0
        (item,) = self._items(Conversation([turn]))
        with progress("Reading", bar=len(text) > _LONG_TEXT) as advance:

            def on_read(characters: int) -> None:
                nonlocal done
                advance(done := done + characters, len(text) * isinstance(item, str))

            (projected,) = self._projector.project([item], on_read)
        return self._readings(Conversation([turn]), iter([projected]))[0]

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return (
            readings[0] for readings in self.read_conversations(Conversation([t]) for t in turns)
        )

    def read_conversations(self, conversations: Iterable[Conversation]) -> Iterator[list[Reading]]:
        ours, theirs = tee(conversations)
        projections = self._projector.project(item for talk in theirs for item in self._items(talk))
        return (self._readings(conversation, projections) for conversation in ours)

    def _in_context(self, conversation: Conversation) -> bool:
        uses = self.directions.baselines
        return len(uses) > 1 and any(turn.role in (USER, ASSISTANT) for turn in conversation.turns)

    def _items(self, conversation: Conversation) -> list[Item]:
        if self._in_context(conversation):
            for turn in conversation.turns:
                check_text(turn.text)
            return [Chat.of(conversation)]
        return ["" if find_prose(turn.text)[1] else turn.text for turn in conversation.turns]

    def _readings(
        self, conversation: Conversation, projections: Iterator[Projected]
    ) -> list[Reading]:
        turns, in_context = conversation.turns, self._in_context(conversation)
        parts = (
            next(projections).by_turn(len(turns)) if in_context else islice(projections, len(turns))
        )
        readings = []
        for turn, projected in zip(turns, parts, strict=True):
            prose, unscored = find_prose(turn.text)
            use = PLAIN if not in_context else ASSISTANT if turn.role == ASSISTANT else USER
            readings.append(
                Reading(self.name, self.fingerprint, unscored=unscored)
                if unscored
                else self._verdicts.reading(prose, projected, use)
            )
        return readings
