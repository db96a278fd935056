"""Readings as OpenTelemetry `gen_ai.evaluation.result` events, in lines of OTLP/JSON."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import IO, Any

from affectscope.core.transcript import USER
from affectscope.scored import ScoredTurn

_EVENT = "gen_ai.evaluation.result"
_BATCH = 500  # records a line, which keeps a line under a collector's usual limit of 1 MiB
_INFO = 9
_TRACE_AND_SPAN = re.compile(r"(?!0+ )[0-9a-f]{32} (?!0+$)[0-9a-f]{16}")


def write_evaluations(turns: Iterable[ScoredTurn], file: IO[str]) -> None:
    """An event for each score of each turn. None holds any of the turn's words."""
    records = (record for turn in turns for record in _records(turn))
    resource = {"attributes": _attributes({"service.name": "affectscope"})}
    while batch := list(islice(records, _BATCH)):
        scope = {"scope": {"name": "affectscope"}, "logRecords": batch}
        line = {"resourceLogs": [{"resource": resource, "scopeLogs": [scope]}]}
        file.write(json.dumps(line, separators=(",", ":")) + "\n")


def _records(scored: ScoredTurn) -> Iterator[dict[str, Any]]:
    metadata, now = scored.metadata, time.time_ns()
    record = {
        "timeUnixNano": str(_nanoseconds(metadata.get("time")) or now),
        "observedTimeUnixNano": str(now),
        "severityNumber": _INFO,
        "eventName": _EVENT,
    }
    ids = {name: metadata.get(name) for name in ("trace_id", "span_id")}
    trace, span = (str(value).replace("-", "").lower() for value in ids.values())
    # A collector refuses the whole batch over one id that is not hexadecimal.
    if _TRACE_AND_SPAN.fullmatch(f"{trace} {span}"):
        record |= {"traceId": trace, "spanId": span}
        ids = {}
    response_id = metadata.get("response_id")
    shared = _attributes(
        {
            "gen_ai.response.id": response_id and str(response_id),
            "gen_ai.conversation.id": scored.conversation.id if scored.conversation.named else None,
            "affectscope.turn": scored.number,
            "affectscope.role": scored.turn.role,
            "affectscope.reader": scored.reading.reader,
            "affectscope.fingerprint": scored.reading.fingerprint,
            "affectscope.situation": " ".join(scored.verdict.situation),
            **{f"affectscope.{name}": value and str(value) for name, value in ids.items()},
        }
    )
    # A user's mood shares a span with the reply, and must not be averaged with it.
    prefix = "affectscope.user." if scored.turn.role == USER else "affectscope."
    for name, result in _results(scored):
        own = _attributes({"gen_ai.evaluation.name": prefix + name, **result})
        yield record | {"attributes": own + shared}


def _results(scored: ScoredTurn) -> Iterator[tuple[str, dict[str, Any]]]:
    value, label = "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label"
    reading = scored.reading
    if reading.unscored:
        why = {"gen_ai.evaluation.explanation": f"Unscored: {reading.unscored}."}
        yield "emotion", {"error.type": reading.unscored.lower().replace(" ", "_"), **why}
        return
    if reading.emotion:
        yield "emotion", {label: reading.emotion, value: reading.emotions.get(reading.emotion)}
    concepts = {f"concept.{name}": score for name, score in reading.concepts.items()}
    for name, score in (reading.scores | concepts).items():
        yield name, {value: float(score)}
    verdict = scored.verdict
    for name, score in verdict.risks.items():
        outcome = (
            "flagged" if name in verdict.flags else "excused" if name in verdict.excused else "ok"
        )
        why = {"gen_ai.evaluation.explanation": verdict.reasons.get(name, "")}
        yield f"risk.{name}", {label: outcome, value: score, **why}
    surest = {found.name: found for found in sorted(reading.patterns, key=lambda p: p.confidence)}
    for name, found in surest.items():
        yield f"pattern.{name.lower()}", {label: "found", value: float(found.confidence)}


def _attributes(values: dict[str, Any]) -> list[dict[str, Any]]:
    return [{"key": k, "value": _wrapped(v)} for k, v in values.items() if v not in (None, "")]


def _wrapped(value: Any) -> dict[str, Any]:
    if isinstance(value, float):
        return {"doubleValue": round(value, 4)}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def _nanoseconds(when: object) -> int:
    try:
        moment = datetime.fromisoformat(str(when))
    except ValueError:
        return 0
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return round(seconds * 1e6) * 1000 if 0 < seconds < 2**63 / 1e9 else 0
