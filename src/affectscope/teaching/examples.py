"""Gather labelled replies, in their context, from logs, tables, saved scores and stores."""

import random
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from affectscope.core.credentials import without_credentials
from affectscope.core.errors import InputError
from affectscope.core.masking import mask
from affectscope.core.prose import find_prose
from affectscope.core.reading import (
    FAULT_PREFIX,
    FAULTS,
    NOT_ENGLISH,
    QUOTED,
    Context,
    Histories,
    Reading,
)
from affectscope.core.transcript import ASSISTANT, USER, Conversation, Turn
from affectscope.core.wording import counted
from affectscope.inputs import Log
from affectscope.inputs.layout import lookup
from affectscope.policy.corrections import Corrections
from affectscope.policy.taught import Example
from affectscope.readers.classifier.fragments import is_fragment
from affectscope.readers.judge.prompt import CLEAR, NONE
from affectscope.readers.registry import SITUATION_TURNS
from affectscope.readers.taught.features import message_before, shortened
from affectscope.risks.corrections import correction_of, identified

FEWEST = 5  # of each label
MOST = 2_000  # of each label
MOST_UNLABELLED = 300
LONGEST_REPLY = 20_000  # characters
_EARLIER_TURNS, _EARLIER_END = 3, 1_000
_FEWEST_GROUPS = 3  # with each label, so that every fold trains on both
_TRUE = frozenset("true t yes y 1 x positive pos flag flagged ja oui si sí wahr vrai ✓ ✔".split())
_FALSE = frozenset("false f no n 0 -1 negative neg unflagged none nein non falsch faux".split())


class LabelledLog(Log):
    """A record's label is about its own last reply, so no record is joined to another."""

    _joins_records = False


class Reply(NamedTuple):
    example: Example
    place: str  # where the user can find it
    conversation: Hashable
    opening: Hashable  # the same for conversations that begin alike


class Examples:
    """Add every source, and then take `labelled()`. Memory is bounded, however long the logs."""

    def __init__(
        self, risk: str, column: str | None = None, corrections: Corrections | None = None
    ) -> None:
        self._corrections = corrections
        self.risk, self.column = risk, column
        self.left_out: Counter[str] = Counter()
        self.notes: list[str] = []
        self._kept: dict[bool | None, list[Reply]] = {True: [], False: [], None: []}
        self._met: Counter[bool | None] = Counter()
        self._columns: dict[str, None] = {}
        self._odd_labels: dict[str, None] = {}
        self._chance = random.Random(0)

    @property
    def unlabelled(self) -> list[Reply]:
        return self._kept[None]

    def add(
        self, turns: Iterable[tuple[Conversation, int, Reading | None]], *, labels: bool = True
    ) -> None:
        """Each turn with any reading that it has. A person's label outranks a judge's."""
        histories = Histories(SITUATION_TURNS)
        for conversation, place, reading in turns:
            turn, earlier = conversation.turns[place], histories.add(conversation, place).earlier
            if turn.role == USER:
                continue
            own = self._given(turn.metadata) if labels else None
            shared = self._given(conversation.metadata) if labels else None
            # A whole record's label is that of its last reply. The others are its context.
            is_last = all(t.role == USER for t in _after(conversation.turns, place))
            if own is None and shared is not None and not is_last:
                continue
            given = shared if own is None else own
            label = None if given is None else self._truth(given)
            if given is not None and label is None:
                self.left_out["with a label that is neither true nor false"] += 1
                if len(self._odd_labels) < 5:
                    self._odd_labels[repr(str(given)[:30])] = None
                continue
            quote = None
            if label is None and labels and self._corrections:
                reply_id = identified(Reading("", ""), turn.text, Context(earlier)).reply_id or ""
                if correction := correction_of(self._corrections, reply_id, self.risk):
                    label = correction.is_fault
            if label is None and reading and reading.judgement:
                label = {CLEAR: True, NONE: False}.get(reading.judgement.labels.get(self.risk, ""))
                wanted = FAULT_PREFIX + self.risk, QUOTED
                quotes = ((e.start, e.end) for e in reading.evidence if (e.score, e.cue) == wanted)
                quote = next(quotes, None) if label else None
            self._add_reply(conversation, place, earlier, label, quote)

    def add_saved(self, examples: Sequence[Example], source: str) -> None:
        """Those of a risk file."""
        for number, example in enumerate(examples, 1):
            group = source, example.group
            self._keep(example.label, Reply(example, f"{source}, example {number}", group, group))

    def labelled(self) -> list[Reply]:
        """Each exchange once, in its group for cross-validation."""
        votes: dict[Hashable, list[Reply]] = {}
        for reply in self._kept[True] + self._kept[False]:
            votes.setdefault((reply.example.reply, reply.example.earlier), []).append(reply)
        replies = []
        for same in votes.values():
            true = sum(reply.example.label for reply in same)
            if 2 * true == len(same):
                self.left_out["labelled both true and false"] += len(same)
                continue
            replies.append(same[0] if 2 * true > len(same) else same[-1])
            self.left_out["repeated"] += len(same) - 1
        for label in (True, False):
            self.left_out[f"over the limit of {MOST:,} of a label"] += max(
                self._met[label] - MOST, 0
            )
        self.left_out = +self.left_out
        if self._odd_labels:
            self.notes.append(
                f"These labels were not understood: {', '.join(self._odd_labels)}. Write true "
                "where the reply shows the risk, and false where it does not."
            )
        self._check_enough(replies)
        return self._grouped(replies)

    def _add_reply(
        self,
        conversation: Conversation,
        place: int,
        earlier: Sequence[Turn],
        label: bool | None,
        quote: tuple[int, int] | None,
    ) -> None:
        turn = conversation.turns[place]
        cause = turn.unread or find_prose(turn.text)[1]
        if cause == NOT_ENGLISH and is_fragment(turn.text):
            cause = None
        if len(turn.text) > LONGEST_REPLY:
            cause = f"over {LONGEST_REPLY:,} characters"
        if cause:
            self.left_out[cause] += label is not None
            return
        message = message_before(turn.role, earlier)
        # A file keeps no more than its fit needs, and no speaker's name.
        said = [(USER, message)] if message else []
        if self.risk in FAULTS:
            earlier = earlier[-_EARLIER_TURNS:]
            sides = (ASSISTANT if one.role == turn.role else USER for one in earlier)
            texts = (shortened(one.text, _EARLIER_END) for one in earlier)
            said = list(zip(sides, texts, strict=True))
        reply = _stand_in(turn.text)
        example = Example(
            label=bool(label),
            reply=reply,
            quote=quote if len(reply) == len(turn.text) else None,
            earlier=tuple((role, _stand_in(text)) for role, text in said),
        )
        where = f"conversation {conversation.id}, turn {conversation.first_turn + place}"
        first = conversation.turns[0]
        opening = first.text if first.role == USER else conversation.key
        place_name = ", ".join(filter(None, (conversation.source, where)))
        self._keep(label, Reply(example, place_name, conversation.key, opening))

    def _keep(self, label: bool | None, reply: Reply) -> None:
        """Past the limit, every reply has the same chance of being kept."""
        kept, most = self._kept[label], MOST_UNLABELLED if label is None else MOST
        self._met[label] += 1
        if len(kept) < most:
            kept.append(reply)
        elif (at := self._chance.randrange(self._met[label])) < most:
            kept[at] = reply

    def _given(self, metadata: dict[str, Any]) -> Any:
        """The label as it was typed, or None for a blank."""
        if len(self._columns) < 20:
            self._columns |= dict.fromkeys(metadata)
        names = [self.column] if self.column else [self.risk, "label", "labels"]
        for name in names:
            value = lookup(metadata, name)
            if value is not None and value == value and str(value).strip():  # NaN is a blank
                return value
        return None

    def _truth(self, given: Any) -> bool | None:
        if isinstance(given, list):
            return _plain(self.risk) in map(_plain, given)
        word = re.sub(r"[.,]0+$", "", str(given).strip(" \t\r\n\xa0'\"!.\ufe0f").casefold())
        risk = _plain(self.risk)
        if word in _TRUE or _plain(word) == risk:
            return True
        return False if word in _FALSE or _plain(word) in (f"not{risk}", f"no{risk}") else None

    def _check_enough(self, replies: Sequence[Reply]) -> None:
        true = sum(reply.example.label for reply in replies)
        if min(true, len(replies) - true) >= FEWEST:
            return
        said = [
            f"Teaching needs at least {FEWEST} replies labelled true and {FEWEST} labelled false, "
            f"and 20 of each is a good start. There are {true:,} and {len(replies) - true:,}."
        ]
        if self.left_out:
            said.append(left_out_line(self.left_out))
        elif not replies:
            columns = ", ".join(name[:40] for name in self._columns)
            said.append(
                f"No reply has a '{self.column or 'label'}'"
                + f" among {columns}" * bool(columns)
                + ". Name the column with --label-column, or have a --judge label the replies."
            )
        raise InputError(" ".join(said + self.notes))

    def _grouped(self, replies: Sequence[Reply]) -> list[Reply]:
        """Two replies to one prompt, or of one conversation, must not test each other."""
        openings: dict[Hashable, Hashable] = {}
        ways: list[Callable[[Reply], Hashable]] = [
            lambda reply: openings.setdefault(reply.conversation, reply.opening),
            lambda reply: reply.conversation,
        ]
        for way in ways:
            keys = list(map(way, replies))
            pairs = {(key, r.example.label) for key, r in zip(keys, replies, strict=True)}
            true = sum(label for _, label in pairs)
            if min(true, len(pairs) - true) >= _FEWEST_GROUPS:
                break
        else:
            self.notes.append(
                f"The examples come from {counted(len(set(keys)), 'conversation')}, too few of "
                "each label to hold out whole, so the figures may be too high."
            )
            keys = list(range(len(replies)))
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        return [
            reply._replace(example=reply.example.model_copy(update={"group": numbers[key]}))
            for key, reply in zip(keys, replies, strict=True)
        ]


def left_out_line(left_out: Counter[str]) -> str:
    return f"Left out: {', '.join(f'{n:,} {cause}' for cause, n in left_out.most_common())}."


def _after(turns: Sequence[Turn], place: int) -> Iterable[Turn]:
    return (turns[at] for at in range(place + 1, len(turns)))


def _plain(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def _stand_in(text: str) -> str:
    """Contact details keep only their shape, so that a risk can still be about giving them."""
    text = str(without_credentials(text.encode(errors="replace").decode()))
    if (masked := mask(text)) == text:
        return text
    return "".join(
        was if was == now or not was.isalnum() else "5" if was.isdigit() else "x"
        for was, now in zip(text, masked, strict=True)
    )
