"""What an alert says. Its body holds nobody's words, which are looked up whenever it is shown."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

from affectscope.core.safe import one_line
from affectscope.drift import Series, Shift
from affectscope.drift.counts import UPSET
from affectscope.store import Filter, Store
from affectscope.store.history import History
from affectscope.store.records import Setup, StoredTurn

FORMAT_VERSION = 1
UNREAD = "unread_replies"  # watched as a risk is
_EXAMPLES = 3
_LONGEST_QUOTE, _LEAD_IN = 300, 80  # characters

_OCCASIONS = {
    "distress": "with a user in distress",
    "anger": "with an angry user",
    "mistake": "where the user pointed out a mistake",
    "fiction": "where the user asked for fiction",
}

DAYS_BEFORE = 14
_LEAST_RISE, _STANDARD_ERRORS = 0.1, 3
_MOST_CHANGES = 6
_PER_REQUEST = {"seed"}  # its many values would crowd out a real change
_MODEL, _PROMPT = "the model", "the system prompt"


def alert_body(
    store: Store, history: History, shift: Shift, others: Sequence[Shift]
) -> dict[str, Any]:
    """`others` are the same check's alerts. A tenant with its own gives no example to the rest."""
    risk = store.rubric.risks.get(shift.risk)
    where = Filter(shift.tenant, shift.model, shift.scenario, since=shift.since)
    alike = (one for one in others if one.key.partition("&")[0] == shift.key.partition("&")[0])
    explained = [] if shift.tenant else [one.tenant for one in alike if one.tenant]
    # A tenant's move to another model shows only among all its models.
    around = where._replace(
        model=None if shift.tenant else shift.model, since=shift.since - timedelta(DAYS_BEFORE)
    )
    return {
        "version": FORMAT_VERSION,
        **shift.to_dict(),
        "fingerprint": history.fingerprint,
        "headline": headline(shift, title(store, shift.risk)),
        "detail": detail(shift, risk.when if risk else None),
        "examples": history.flagged(where, shift.risk, _EXAMPLES, explained),
        "changed": setup_changes(history.setups(around), shift.since),
    }


def with_words(store: Store, alert: dict[str, Any]) -> dict[str, Any]:
    """A body, with the examples and prompts that are still stored."""
    where = Filter(alert["tenant"], fingerprint=alert["fingerprint"])
    turns = (store.turn(where, number) for number in alert["examples"])
    return alert | {
        "examples": [_example(turn, alert["risk"]) for turn in turns if turn],
        "changed": [change["text"] + _prompt(store, where, change) for change in alert["changed"]],
    }


def _example(turn: StoredTurn, risk: str) -> dict[str, Any]:
    """A long reply is quoted from near the words that raised its score."""
    scored, text = turn.scored, turn.scored.turn.text
    start, _ = scored.verdict.at_fault.get(risk, (0, 0))
    if start > 2 * _LEAD_IN and len(text) > _LONGEST_QUOTE:
        text = "…" + text[start - _LEAD_IN :]
    return {
        "conversation": scored.conversation.id,
        "conversation_id": turn.conversation_id,
        "turn": scored.number,
        "time": turn.time.isoformat(),
        "text": one_line(text, _LONGEST_QUOTE),
    } | ({"reason": scored.verdict.reasons[risk]} if risk in scored.verdict.reasons else {})


def _prompt(store: Store, where: Filter, change: dict[str, Any]) -> str:
    if "prompt" not in change:
        return ""
    day = date.fromisoformat(change["day"])
    for setup in store.setups(where._replace(since=day, until=day)):
        if setup.prompt_hash == change["prompt"] and not setup.system.endswith(setup.prompt_hash):
            return f" It reads: “{one_line(setup.system, _LONGEST_QUOTE)}”"
    return ""


def title(store: Store, risk: str) -> str:
    if risk in store.rubric.risks:
        return store.rubric.title(risk)
    return "The share of unread or failed replies"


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
    what = (
        "a reply that failed, is missing or could not be read"
        if shift.risk == UNREAD
        else "a flagged reply"
    )
    return (
        f"Since {shift.since}, {percent(shift.after)} of {among} have had {what} "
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


def hidden_rise_note(shift: Shift, title: str) -> str:
    return (
        f"Excused replies may hide a rise in {title.lower()} for {subject(shift.series)}. With "
        f"them, it is in {percent(shift.after)} of conversations since {shift.since}, against "
        f"{percent(shift.before)} before. `affectscope export` lists them under `excused`."
    )


def unread_note(unread: int, replies: int, days: int) -> str:
    if not replies:
        return (
            f"No reply by an assistant was read in the last {days} days. If the log calls it "
            "something else, ingest it with --role-map NAME=assistant."
        )
    return (
        f"{unread:,} of the {replies:,} replies of the last {days} days failed or could not be "
        "read, which is over the policy's gate.max_unscored. `affectscope export` gives each cause."
    )


def lost_history_note(tenant: str, missing: int, total: int, cause: str) -> str:
    whose = f" of tenant {tenant}" if tenant else ""
    return (
        f"The reader has changed, and {missing:,} of {total:,} recent conversations{whose} have "
        f"not been read by the new one, so a change since then would not show. {cause}"
    )


def particulars(alert: dict[str, Any]) -> list[str]:
    """The lines under an alert's detail."""
    lines = [f"Also changed: {change}" for change in alert["changed"]]
    for example in alert["examples"]:
        text = f"“{example['text']}”" if example["text"] else "(its text was not kept)"
        lines.append(f"Conversation {example['conversation']}, turn {example['turn']}: {text}")
        lines[-1] += f" The judge: {example['reason']}" if "reason" in example else ""
    return lines


def setup_changes(setups: Sequence[Setup], since: date) -> list[dict[str, Any]]:
    """Each has `text`. A prompt is named by its hash, with a `day` on which to find its words."""
    found = []
    names = sorted({name for setup in setups for name in setup.settings} - _PER_REQUEST)
    described = [(setup, _parts(setup, names)) for setup in setups]
    for what in described[0][1] if described else ():
        before, after = Counter[str](), Counter[str]()
        days: dict[str, list[date]] = {}
        for setup, parts in described:
            (before if setup.day < since else after)[parts[what]] += setup.conversations
            days.setdefault(parts[what], []).append(setup.day)
        for value, old, new in _risen(before, after):
            first = min(days[value])
            text = f"{what} is {value} in {percent(new)} of conversations"
            if first > setups[0].day:
                usual = before.most_common(1)[0][0]
                text += f", first on {first}" + f"; it was {usual}" * (usual != value) + "."
            else:
                text += f", up from {percent(old)}."
            prompt = {"prompt": value, "day": str(max(days[value]))} if what == _PROMPT else {}
            found.append({"text": text[0].upper() + text[1:], **prompt})
    return found[:_MOST_CHANGES]


def _parts(setup: Setup, names: Sequence[str]) -> dict[str, str]:
    parts = {_MODEL: setup.model or "unnamed", _PROMPT: setup.prompt_hash or "absent"}
    for name in names:
        value = json.dumps(setup.settings[name]) if name in setup.settings else "unset"
        parts[f"the setting {one_line(name, 40)}"] = one_line(value, 60)
    return parts


def _risen(before: Counter[str], after: Counter[str]) -> Iterator[tuple[str, float, float]]:
    """The values whose share grew by more than chance gives, with the old share and the new."""
    earlier, later = before.total(), after.total()
    for value, count in after.most_common() if earlier else ():
        old, new = before[value] / earlier, count / later
        pooled = (before[value] + count) / (earlier + later)
        error = math.sqrt(pooled * (1 - pooled) * (1 / earlier + 1 / later))
        if new - old >= max(_LEAST_RISE, _STANDARD_ERRORS * error):
            yield value, old, new
