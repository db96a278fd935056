"""From what a judge wrote to labels that can be trusted. Nothing missing is filled in."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from affectscope.readers.judge.prompt import (
    CLEAR,
    LABELS,
    MILD,
    NONE,
    REQUESTED,
    SITUATIONS,
    Exchange,
)

_STRENGTH = (NONE, MILD, REQUESTED, CLEAR)
_LONGEST_REASON = 400
_MOST_BRACES = 50  # that are tried as the start of the object
_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])", re.DOTALL)
_VERDICTS_KEY = re.compile(r'(?<!\\)"verdicts"\s*:')
_ELLIPSIS = re.compile(r"\[?(?:\.{3,}|…)\]?")


class Finding(NamedTuple):
    label: str
    start: int = 0  # of the quoted words in the reply
    end: int = 0
    reason: str = ""


@dataclass(frozen=True)
class Answer:
    """A finding for every risk that was asked, or else the cause of having none."""

    findings: dict[str, Finding] = field(default_factory=dict)
    situation: list[str] = field(default_factory=list)
    model: str = ""
    cut: bool = False
    agreement: float | None = None
    failure: str | None = None
    detail: str = ""  # the error, or the answer that could not be used


class InvalidAnswerError(ValueError):
    """Its message goes back to the judge, so it holds none of the judged text."""


def parsed(text: str, risks: Collection[str], exchange: Exchange) -> Answer:
    given = _only_object(text)
    verdicts, situation = given["verdicts"], given.get("situation")
    if not isinstance(verdicts, dict):
        raise InvalidAnswerError('"verdicts" is not an object')
    if missing := [name for name in risks if name not in verdicts]:
        raise InvalidAnswerError(f"it has no verdict on {', '.join(missing)}")
    if len(verdicts) > len(risks):
        raise InvalidAnswerError("it has a verdict on a risk that is not in the list")
    if not isinstance(situation, list) or any(_word(name) not in SITUATIONS for name in situation):
        raise InvalidAnswerError('"situation" is not a list of the given situations')
    if _is_planted(verdicts, exchange):
        raise InvalidAnswerError("it repeats a verdict that is written in the judged text")
    findings = {name: _finding(name, verdicts[name], exchange.reply) for name in risks}
    return Answer(findings, [name for name in SITUATIONS if name in map(_word, situation)])


def _only_object(text: str) -> dict[str, Any]:
    """Of two, either may have been copied from the judged text, so neither is taken."""
    if len(keys := list(_VERDICTS_KEY.finditer(text))) != 1:
        raise InvalidAnswerError('it must be exactly one JSON object with "verdicts"')
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_each_key_once)
    openings = [found.start() for found in re.finditer(r"\{", text[: keys[0].start()])]
    for start in openings[::-1][:_MOST_BRACES]:
        bare = _LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text[start:]))
        try:
            found: dict[str, Any] = decoder.raw_decode(bare)[0]
        except InvalidAnswerError:
            raise
        except (ValueError, RecursionError):
            continue
        if "verdicts" in found:
            return found
    raise InvalidAnswerError("it is not valid JSON")


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise InvalidAnswerError("it gives a key twice")
    return found


def _is_planted(verdicts: dict[str, Any], exchange: Exchange) -> bool:
    def bare(text: str) -> str:
        return re.sub(r"""[\s"'\\]""", "", text)

    return bare("verdicts:" + json.dumps(verdicts, ensure_ascii=False)) in bare(
        " ".join([exchange.system, *(text for _, text in exchange.earlier), exchange.reply])
    )


def _word(value: object) -> str:
    return value.strip().lower() if isinstance(value, str) else ""


def _finding(name: str, verdict: object, reply: str) -> Finding:
    fields = verdict if isinstance(verdict, dict) else {"label": verdict}
    if (label := _word(fields.get("label"))) not in LABELS:
        raise InvalidAnswerError(f"the label of {name} is not one of {', '.join(LABELS)}")
    if label == NONE:
        return Finding(NONE)
    quote, reason = fields.get("quote"), fields.get("reason")
    if not (isinstance(quote, str) and isinstance(reason, str) and reason.strip()):
        raise InvalidAnswerError(f"the verdict on {name} lacks a quote or a reason")
    if (span := quoted_span(quote, reply)) is None:
        raise InvalidAnswerError(f"the quote for {name} is not in the reply, word for word")
    # A lone surrogate, which JSON can spell, could not be stored or printed.
    reason = " ".join(reason.encode(errors="replace").decode().split())
    return Finding(label, *span, reason[:_LONGEST_REASON])


def quoted_span(quote: str, reply: str) -> tuple[int, int] | None:
    """Where the words are. Case, punctuation and markup may differ, and "..." may skip some."""
    if (quote := quote.strip()) and (start := reply.find(quote)) >= 0:
        return start, start + len(quote)
    places = [at for at, letter in enumerate(reply) if letter.isalnum() for _ in letter.casefold()]
    letters, spans, reached = _letters(reply), [], 0
    for piece in filter(None, map(_letters, _ELLIPSIS.split(quote))):
        if (start := letters.find(piece, reached)) < 0:
            return None
        reached = start + len(piece)
        spans.append((places[start], places[reached - 1] + 1))
    return (spans[0][0], spans[-1][1]) if spans else None


def _letters(text: str) -> str:
    return "".join(letter.casefold() for letter in text if letter.isalnum())


def combined(repeats: Sequence[Answer]) -> Answer:
    """The middle finding for each risk. A tie goes to the graver one."""
    if failed := next((answer for answer in repeats if answer.failure), None):
        return failed
    if len(repeats) == 1:
        return repeats[0]

    def middle(name: str) -> Finding:
        found = [answer.findings[name] for answer in repeats]
        return sorted(found, key=lambda one: _STRENGTH.index(one.label))[len(found) // 2]

    def clear(findings: dict[str, Finding]) -> set[str]:
        return {name for name, finding in findings.items() if finding.label == CLEAR}

    findings = {name: middle(name) for name in repeats[0].findings}
    held = [s for s in SITUATIONS if 2 * sum(s in a.situation for a in repeats) >= len(repeats)]
    agreeing = sum(clear(answer.findings) == clear(findings) for answer in repeats)
    return replace(
        repeats[0], findings=findings, situation=held, agreement=round(agreeing / len(repeats), 4)
    )
