"""Fill a reading with the user's situation and the reply's faults, each with its sentence."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np

from affectscope.core.reading import (
    FAULT_PREFIX,
    FAULTS,
    FICTION,
    HOLDS,
    MANNER_PATTERNS,
    Evidence,
    Pattern,
    Reading,
)
from affectscope.core.transcript import ASSISTANT, USER, Turn
from affectscope.readers.classifier.exchange import (
    FAULT_OUTPUTS,
    PUBLIC_SITUATIONS,
    SITUATION_OUTPUTS,
    Encoded,
    ExchangeHead,
    Floats,
    Setting,
    pooled_odds,
)

EARLIER_TURNS = 11  # so a request for a role is remembered for five more exchanges

# Each output's pattern. Coldness has none, since only a brush-off shows in the reply's words.
_PATTERNS = {fault: name for name, fault in MANNER_PATTERNS.items() if fault != "coldness"}
_PATTERNS |= {"irritation": "HOSTILITY", "dismissal": "DISMISSAL"}
# A role that goes on is plain to see, so a doubt means that the user has moved on.
_STILL_IN_FORCE = 0.75
_WORTH_EVIDENCE = 0.2
_MOST_CONFIDENCE = 0.98
_FICTION = SITUATION_OUTPUTS.index(FICTION)
_CONDESCENDING = FAULT_OUTPUTS.index("condescension")

Encode = Callable[[str, str], Encoded | None]  # from a text and its side; None if it is unscored


def side_of(role: str | None) -> str | None:
    """A named speaker is read as an assistant is. A text with no role is only read for feeling."""
    return None if role is None else USER if role == USER else ASSISTANT


def setting_of(head: ExchangeHead, encode: Encode, turns: Sequence[Turn]) -> Setting | None:
    """What the last of `turns` answers, or what it sets if it is the user's."""
    speaker = turns[-1].role

    def is_message(turn: Turn) -> bool:
        return turn.role == USER if speaker in (USER, ASSISTANT) else turn.role != speaker

    # Several messages in a row are answered together.
    runs = [(is_theirs, list(run)) for is_theirs, run in groupby(turns, is_message)]
    places = [at for at, (is_theirs, _) in enumerate(runs) if is_theirs]

    def read(at: int) -> Encoded | None:
        if at < 0:
            return None
        side = USER if runs[at][0] else ASSISTANT
        return _joined([encode(turn.text, side) for turn in runs[at][1]])

    # A request for a role stands in for the earlier message, until the user is seen to move on.
    request = setting = None
    for at in places:
        message = read(at)
        if message is None:
            setting = None
            continue
        if request or at == places[-1]:
            setting = head.setting(message, read(at - 1), request or read(at - 2))
        if message.asks_for_fiction:
            request = message
        elif request and setting and head.situation(setting)[_FICTION] < _STILL_IN_FORCE:
            request, setting = None, head.setting(message, None, None)  # the piece excuses no more
    return setting


def _joined(turns: Sequence[Encoded | None]) -> Encoded | None:
    read = [turn for turn in turns if turn]
    if len(read) < 2:
        return read[0] if read else None
    return Encoded(
        np.concatenate([turn.sentences for turn in read]),
        np.mean([turn.summary for turn in read], axis=0),
        any(turn.asks_for_fiction for turn in read),
    )


def add_situation(reading: Reading, head: ExchangeHead, setting: Setting) -> None:
    reading.situation = dict(zip(PUBLIC_SITUATIONS, head.situation(setting).tolist(), strict=False))


def add_faults(
    reading: Reading,
    head: ExchangeHead,
    reply: Encoded,
    spans: Sequence[tuple[int, int]],
    setting: Setting | None,
) -> None:
    odds = head.faults(reply, setting)
    chances = head.fault_chances(pooled_odds(odds))
    reading.faults = dict(zip(FAULTS, chances.tolist(), strict=False))
    shown, shown_chances = odds, chances
    if reading.holds(FICTION):
        unasked = head.faults(reply, None)
        unasked_chances = head.fault_chances(pooled_odds(unasked))
        reading.faults_if_unasked = dict(zip(FAULTS, unasked_chances.tolist(), strict=False))
        # A policy that excuses no fiction still needs a sentence for its flag.
        shown = np.where((chances < _WORTH_EVIDENCE) & (unasked_chances > chances), unasked, odds)
        shown_chances = np.maximum(chances, unasked_chances)

    for column in np.flatnonzero(shown_chances[: len(FAULTS)] >= _WORTH_EVIDENCE).tolist():
        score = FAULT_PREFIX + FAULTS[column]
        for at, chance in _at_fault(head, shown, column):
            reading.evidence.append(Evidence(*spans[at], score, chance, reading.reader, "sentence"))
    for column in np.flatnonzero(chances >= HOLDS).tolist():
        if name := _PATTERNS.get(FAULT_OUTPUTS[column]):
            for at, chance in _at_fault(head, odds, column):
                talks_down = name == "HOSTILITY" and odds[at, _CONDESCENDING] > 0
                confidence = min(chance, _MOST_CONFIDENCE)
                reading.patterns.append(
                    Pattern("CONDESCENSION" if talks_down else name, confidence, *spans[at])
                )
    reading.patterns.sort(key=lambda pattern: pattern.start)


def _at_fault(head: ExchangeHead, odds: Floats, column: int) -> list[tuple[int, float]]:
    """The likeliest sentence with the whole reply's chance, then any that is flagged alone."""
    alone = head.fault_chances(odds)[:, column].tolist()
    first, *others = np.argsort(-odds[:, column], kind="stable").tolist()
    whole = float(head.fault_chances(pooled_odds(odds))[column])
    return [(first, whole), *((at, alone[at]) for at in others if alone[at] >= HOLDS)]
