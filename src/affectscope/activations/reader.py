"""The reader of a model's states, for the lens and for probes."""

from collections.abc import Iterable, Iterator
from itertools import islice, tee
from typing import NamedTuple

from affectscope.activations.batching import Item
from affectscope.activations.directions import PLAIN, Directions
from affectscope.activations.model import LanguageModel
from affectscope.activations.projection import Projected, Projector
from affectscope.activations.templates import Chat
from affectscope.activations.verdicts import Verdicts
from affectscope.core.fingerprint import SCORING_VERSION, fingerprint
from affectscope.core.progress import progress
from affectscope.core.prose import find_prose
from affectscope.core.reading import Context, Reader, Reading, runs
from affectscope.core.transcript import ASSISTANT, USER, Conversation, Turn, standard_role

_LONG_TEXT = 10_000  # characters; from here on one text is worth a progress bar
_EARLIER_TURNS = 16  # read again before a turn whose conversation was broken off


class _Prepared(NamedTuple):
    conversation: Conversation
    prose: list[tuple[str, str | None]]  # each turn's, and why it is unscored
    first: int  # the turns before this one are only context

    @classmethod
    def of(cls, context: Context, run: list[Turn]) -> "_Prepared":
        conversation = Conversation([*context.earlier, *run], metadata={"system": context.system})
        prose = [find_prose(turn.text) for turn in conversation.turns]
        return cls(conversation, prose, len(context.earlier))


def fingerprint_of(model: LanguageModel, directions: Directions) -> str:
    stored = directions.to_stored()
    return fingerprint(
        model.digest(),
        str(model.dtype),
        repr(stored.settings),
        *(stored.tensors[key].numpy().tobytes() for key in ("vectors", "baselines")),
        SCORING_VERSION,
    )


class DirectionReader(Reader):
    """Directions that were fitted on conversations read a turn through the chat template."""

    looks_inside = True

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
        self.measures = frozenset(directions.readouts)
        self.earlier_turns = _EARLIER_TURNS if len(directions.baselines) > 1 else 0
        self.fingerprint = fingerprint_of(model, directions)
        self._projector = Projector(model, directions.vectors, batch_size)
        self._verdicts = Verdicts(name, self.fingerprint, directions, sentences, tokens)

    def read(self, text: str, *, role: str | None = None) -> Reading:
        prepared, done = _Prepared.of(Context(), [Turn(text, standard_role(role))]), 0
        (item,) = self._items(prepared)
        with progress("Reading", bar=len(text) > _LONG_TEXT) as advance:

            def on_read(characters: int) -> None:
                nonlocal done
                advance(done := done + characters, len(text) * isinstance(item, str))

            (projected,) = self._projector.project([item], on_read)
        return self._readings(prepared, iter([projected]))[0]

    def read_turns(self, turns: Iterable[Turn]) -> Iterator[Reading]:
        return self.read_in_context((turn, Context()) for turn in turns)

    def read_in_context(self, turns: Iterable[tuple[Turn, Context]]) -> Iterator[Reading]:
        """Turns that follow on from each other take one pass through the model."""
        ours, theirs = tee(_Prepared.of(context, run) for context, run in runs(turns))
        projections = self._projector.project(item for run in theirs for item in self._items(run))
        for prepared in ours:
            yield from self._readings(prepared, projections)[prepared.first :]

    def _in_context(self, conversation: Conversation) -> bool:
        uses = self.directions.baselines
        return len(uses) > 1 and any(turn.role in (USER, ASSISTANT) for turn in conversation.turns)

    def _items(self, prepared: _Prepared) -> list[Item]:
        conversation, prose, _ = prepared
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
