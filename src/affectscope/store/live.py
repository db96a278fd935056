"""One live exchange on its way into the store, which it may wait for on disk."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from affectscope.core.privacy import Privacy, prompt_hash
from affectscope.core.reading import Context, Reader, Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.inputs.conversations import prepared
from affectscope.risks.rubric import Rubric, judge_next
from affectscope.store.database import StoreError
from affectscope.store.identity import Mark, Piece, live_piece

PACKED_VERSION = 1


def exchange_piece(
    conversation: Conversation, readings: Mapping[int, Reading], privacy: Privacy
) -> Piece | None:
    """None if it lies outside the sample."""
    clean, *others = prepared([conversation])
    if others:
        raise ValueError("An exchange belongs to one tenant, and these turns name several.")
    piece = live_piece(replace(clean, id=clean.id if conversation.id else ""))
    piece.readings = dict(readings)
    return piece if piece.draw < privacy.sample else None


def read_missing(piece: Piece, start: int, reader: Reader, rubric: Rubric) -> None:
    """Read, in context, the turns from `start` on that have no reading."""
    whole = piece.conversation
    if missing := [
        place for place in range(start, len(whole.turns)) if place not in piece.readings
    ]:
        start = missing[0]
        before = Context.after(replace(whole, turns=whole.turns[:start]))
        read = judge_next(reader, rubric, before, whole.turns[start : missing[-1] + 1])
        piece.readings |= {place: read[place - start][0] for place in missing}


def pack(
    conversation: Conversation, readings: Mapping[int, Reading], privacy: Privacy
) -> dict[str, Any] | None:
    """JSON values for `Store.add_packed`, which hold no more than the store would.

    `readings` are by place, and any may be missing. None stands for outside the sample.
    """
    if (piece := exchange_piece(conversation, readings, privacy)) is None:
        return None
    whole = piece.conversation
    said = ({"role": turn.role, "text": turn.text, "own": turn.metadata} for turn in whole.turns)
    return {
        "version": PACKED_VERSION,
        "id": whole.id,
        "named": whole.named,
        "no_text": privacy.no_text,
        "shared": privacy.metadata(whole.metadata),
        "prompt": prompt_hash(piece.metadata(-1).get("system")),
        "turns": list(map(privacy.turn, said)),
        "marks": [[key.hex(), stamp.hex()] for key, stamp in piece.marks],
        "readings": {str(at): privacy.reading(one).to_dict() for at, one in readings.items()},
    }


def unpack(packed: Mapping[str, Any]) -> Piece:
    if packed["version"] != PACKED_VERSION:
        raise StoreError("A newer affectscope left this exchange waiting. Upgrade affectscope.")
    turns = [Turn(turn["text"], turn["role"], turn["own"]) for turn in packed["turns"]]
    return Piece(
        Conversation(turns, packed["id"], packed["shared"], named=packed["named"]),
        [Mark(*map(bytes.fromhex, mark)) for mark in packed["marks"]],
        readings={int(at): Reading.from_dict(saved) for at, saved in packed["readings"].items()},
        prompt=packed["prompt"],
    )
