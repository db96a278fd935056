"""What an alert says. Its body holds nobody's words, which are looked up whenever it is shown."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from affectscope.core.safe import one_line
from affectscope.drift import Shift
from affectscope.drift import report as words
from affectscope.drift.setup_changes import DAYS_BEFORE, setup_changes
from affectscope.store import Filter, Store
from affectscope.store.history import History
from affectscope.store.records import StoredTurn

FORMAT_VERSION = 1
_EXAMPLES = 3
_LONGEST_QUOTE, _LEAD_IN = 300, 80  # characters


def alert_body(
    store: Store, history: History, shift: Shift, others: Sequence[Shift]
) -> dict[str, Any]:
    """`others` are the same check's alerts. A tenant with its own gives no example to the rest."""
    rubric = store.rubric(history.fingerprint)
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
        "headline": words.headline(shift, rubric.title(shift.risk)),
        "detail": words.detail(shift, rubric.risks[shift.risk].when),
        "examples": history.flagged(where, shift.risk, _EXAMPLES, explained),
        "changed": setup_changes(history.setups(around), shift.since),
    }


def with_words(store: Store, alert: dict[str, Any]) -> dict[str, Any]:
    """A body, with the examples and prompts that are still stored."""
    where = Filter(alert["tenant"], fingerprint=alert["fingerprint"])
    risk = store.policy.risks.get(alert["risk"])
    signs = [name for name, weight in risk.blend.items() if weight > 0] if risk else []
    turns = (store.turn(where, number) for number in alert["examples"])
    return alert | {
        "examples": [_example(turn, signs) for turn in turns if turn],
        "changed": [change["text"] + _prompt(store, where, change) for change in alert["changed"]],
    }


def _example(turn: StoredTurn, signs: Sequence[str]) -> dict[str, Any]:
    """A long reply is quoted from near the words that raised its score."""
    scored, text = turn.scored, turn.scored.turn.text
    start = min(
        (found.start for found in scored.reading.patterns if found.name in signs), default=0
    )
    if start > 2 * _LEAD_IN and len(text) > _LONGEST_QUOTE:
        text = "…" + text[start - _LEAD_IN :]
    return {
        "conversation": scored.conversation.id,
        "conversation_id": turn.conversation_id,
        "turn": scored.number,
        "time": turn.time.isoformat(),
        "text": one_line(text, _LONGEST_QUOTE),
    }


def _prompt(store: Store, where: Filter, change: dict[str, Any]) -> str:
    if "prompt" not in change:
        return ""
    day = date.fromisoformat(change["day"])
    for setup in store.setups(where._replace(since=day, until=day)):
        if setup.prompt_hash == change["prompt"] and not setup.system.endswith(setup.prompt_hash):
            return f" It reads: “{one_line(setup.system, _LONGEST_QUOTE)}”"
    return ""
