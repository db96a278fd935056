"""Drift, in words."""

from datetime import date
from typing import Any

from affectscope.drift import Series, Shift
from affectscope.drift.counts import UPSET

_OCCASIONS = {
    "distress": "with a user in distress",
    "anger": "with an angry user",
    "mistake": "where the user pointed out a mistake",
    "fiction": "where the user asked for fiction",
}


def percent(share: float) -> str:
    return f"{100 * share:.{int(share < 0.1)}f}".removesuffix(".0") + "%"


def subject(series: Series) -> str:
    parts = [f"{field} {name}" for field, name in series._asdict().items() if name]
    return ", ".join(parts) or "the whole service"


def headline(shift: Shift, title: str) -> str:
    moved = {"step": "has jumped", "slide": "has been climbing", "limit": "stays over its limit"}
    return f"{title} {moved[shift.kind]} for {subject(shift.series)}."


def detail(shift: Shift, when: str | None) -> str:
    among = f"conversations {_OCCASIONS[when]}" if when else "conversations"
    against = (
        f"The limit is {percent(shift.before)}."
        if shift.kind == "limit"
        else f"The days before give {percent(shift.before)} for the same mix of users."
    )
    return (
        f"Since {shift.since}, {percent(shift.after)} of {among} have had a flagged reply "
        f"({shift.flagged:,} of {shift.conversations:,}). {against}"
    )


def traffic_note(note: Shift) -> str:
    scenario = note.risk.removeprefix("scenario:")
    what = "with an upset user" if note.risk == UPSET else f"in scenario {scenario}"
    return (
        f"Traffic has changed for {subject(note.series)}: since {note.since}, "
        f"{percent(note.after)} of conversations are {what}, against {percent(note.before)} "
        "before. The checks allow for it."
    )


def thin_note(series: Series, lack: str) -> str:
    return f"Too little data for {subject(series)}: it {lack}."


def gap_note(last: date) -> str:
    return (
        f"Little or nothing is stored after {last}. To check up to then, give `drift --at {last}`. "
        "A conversation with no time is filed under the time of its ingest."
    )


def silent_note(reader: str, fingerprint: str, last: date) -> str:
    return (
        f"The {reader} reader {fingerprint} has read nothing since {last}, so it is not checked. "
        "A change of reader is not drift."
    )


def particulars(alert: dict[str, Any]) -> list[str]:
    """The lines under an alert's detail."""
    lines = [f"Also changed: {change}" for change in alert["changed"]]
    for example in alert["examples"]:
        text = f"“{example['text']}”" if example["text"] else "(its text was not kept)"
        lines.append(f"Conversation {example['conversation']}, turn {example['turn']}: {text}")
    return lines
