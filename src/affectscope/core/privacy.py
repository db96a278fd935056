"""What a report may show and the store may keep. Scores always come from the text as it was.

`mask` hides what looks private. `no_text` keeps only what is known to be nobody's words.
"""

import hmac
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.core.labels import LABELS, fold_label
from affectscope.core.masking import FEWEST_DIGITS, MASK, mask
from affectscope.core.reading import Reading
from affectscope.core.transcript import Conversation, Turn

MOST_DAYS = 36_500
_HASHED = "hash:"
# It is never saved, so nobody can test a guess at the name behind a stored speaker's tag.
_TAG_KEY = secrets.token_bytes(32)
_TAG_LETTERS = "bcdfghjkmnpqrstv"
_STAND_IN = re.compile(rf"speaker \d+|(?:speaker |.*{MASK}.* #)[{_TAG_LETTERS}]{{8}}")
_ROLES = frozenset(
    "user assistant system tool customer client agent support operator staff caller visitor guest "
    "host moderator narrator interviewer teacher tutor student doctor patient therapist".split()
)

# Values that machines write. One of this shape, under this key, is kept under every setting.
_MACHINE_VALUES = {
    "time": r"\d{4}-\d\d-\d\d(?:[T ][\d:.]{2,18}(?:Z|[+-][\d:]{2,5})?)?",
    "trace_id": r"(?:0x)?[\da-fA-F]{32}",
    "span_id": r"(?:0x)?[\da-fA-F]{16}",
    "response_id": r"(?:chatcmpl|cmpl|resp|msg|gen)[-_][\w-]{20,80}|[\da-f-]{32,36}",
    "system": _HASHED + r"[\da-f]{16}",
}
# The keys whose values are single names, and not anybody's words.
_NAMES = frozenset({*LABELS, "time", "trace_id", "span_id", "response_id", "finish_reason"})
_NAMES_WITHIN = {
    "settings": frozenset({"reasoning_effort"}),
    "tool_calls": frozenset({"name"}),
    "remediation": frozenset({"action", "risks", "outcome", "remaining"}),
}
_ONE_NAME = re.compile(r"[\w.:/+-]{1,100}|\d[\d./: -]{5,30}(?:[AP]M)?")
_CAUSES = ("no content", "filtered", "redacted", "too long")
_FIELD_NAME = re.compile(r"[\w.-]{1,60}(?: [\w.-]{1,20}){0,2}")
_COUNTS = re.compile(r"tokens?$|bytes$|_[mun]s$|latency|duration", re.IGNORECASE)
_PERSONAL = re.compile(
    r"phone|mobile|card(?!_?score)|account|iban|passport|birth|postcode|postal|salary|latitude"
    r"|longitude|\b(?:tel|fax|cv[vc]|pin|otp|ssn|zip(?:code)?|dob|age|lat|lon|lng|last|ext)\b"
    r"(?! [a-z])|\b(?:user|customer|member|patient) ?(?:id|number)?$"
)


@dataclass(frozen=True)
class Privacy:
    """Each setting is off until it is asked for. `sample` and `keep_days` are for the store."""

    sample: float = 1.0  # the share of conversations that is kept
    mask: bool = False
    no_text: bool = False
    keep_days: int | None = None
    _numbers: dict[str, dict[str, int]] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    def __post_init__(self) -> None:
        if not 0 <= self.sample <= 1:
            raise ConfigError(f"--sample takes a share from 0 to 1, not {self.sample}.")
        if self.keep_days is not None:
            days_ago(self.keep_days)

    @property
    def cutoff(self) -> datetime | None:
        return days_ago(self.keep_days) if self.keep_days else None

    def text(self, text: str) -> str:
        """Somebody's words, or a system prompt."""
        return "" if self.no_text else mask(text) if self.mask else text

    def reasons(self, reasons: Mapping[str, str]) -> dict[str, str]:
        """A judge's reasons, which may repeat what was said."""
        return {name: shown for name, reason in reasons.items() if (shown := self.text(reason))}

    def reading(self, reading: Reading) -> Reading:
        """Only a judge's has words in it."""
        if (said := reading.judgement) is None:
            return reading
        said = said._replace(reasons=self.reasons(said.reasons), failure=self.text(said.failure))
        return replace(reading, judgement=said)

    # For reports.

    def label(self, name: str) -> str:
        """An id or a group's name. Masked ones are numbered as they come, so that two stay two.

        Each is remembered, so call this for what is shown, after the counting.
        """
        if not self.mask or (masked := mask(name)) == name:
            return name
        return f"{masked} #{self._number('label', name)}"

    def speaker(self, role: str) -> str:
        """As `label`, but with `no_text` a person's own name becomes "speaker 1"."""
        if self.no_text and not _is_role(role):
            return f"speaker {self._number('speaker', role)}"
        return self.label(role)

    def settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A model's decoding settings, which may hold stop words or anything else."""
        kept: dict[str, Any] = self.metadata({"settings": settings})["settings"]
        return kept

    def excerpt(self, whole: Conversation, place: int) -> Conversation:
        """`whole.turns[place]` and the turn before it, with the former's metadata."""
        start, given = max(place - 1, 0), whole.metadata | whole.turns[place].metadata
        turns = [
            Turn(self.text(turn.text), turn.role and self.speaker(turn.role))
            for turn in whole.turns[start : place + 1]
        ]
        metadata = self.metadata(given)
        for key in metadata.keys() & set(LABELS):
            if (shown := self.label(name := str(given[key]))) != name:
                metadata[key] = shown
        number = whole.first_turn + start
        return Conversation(turns, self.label(whole.id), metadata, number, whole.source)

    def _number(self, kind: str, name: str) -> int:
        numbers = self._numbers.setdefault(kind, {})
        return numbers.setdefault(fold_label(name), len(numbers) + 1)

    # For the store. To apply these a second time changes nothing.

    def turn(self, said: dict[str, Any]) -> dict[str, Any]:
        """A stored turn: its `role`, its `text`, and its `own` and any `shared` metadata."""
        kept = said | {key: self.metadata(said[key]) for key in ("own", "shared") if said.get(key)}
        if said["text"]:
            kept["text"] = self.text(said["text"])
        if (role := said["role"]) and (self.mask or self.no_text) and not _is_role(role):
            if self.no_text:
                kept["role"] = f"speaker {_tag(role)}"
            elif (masked := mask(role)) != role:
                kept["role"] = f"{masked} #{_tag(role)}"
        return kept

    def metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        """The labels stay as given, since conversations are filed and deleted under them."""
        if not (self.mask or self.no_text):
            return metadata
        kept: dict[str, Any] = _masked(_wordless(metadata, _NAMES) if self.no_text else metadata)
        kept |= {key: value for key, value in metadata.items() if _is_always_kept(key, value)}
        if self.no_text and metadata.get("system"):
            kept["system"] = _HASHED + prompt_hash(metadata["system"])
        if self.no_text and metadata.get("error"):
            kept["error"] = True
        return kept


KEEP_ALL = Privacy()


def days_ago(days: int) -> datetime:
    if not 0 < days <= MOST_DAYS:
        raise ConfigError(f"--keep-days takes 1 to {MOST_DAYS:,}, not {days}.")
    return datetime.now(UTC) - timedelta(days)


def prompt_hash(system: object) -> str:
    """The same, whether or not the prompt's text was kept."""
    text = str(system or "")
    return (
        text.removeprefix(_HASHED)[:16] if text.startswith(_HASHED) else text and fingerprint(text)
    )


def _is_role(speaker: str) -> bool:
    return fold_label(speaker) in _ROLES or bool(_STAND_IN.fullmatch(speaker[-200:]))


def _tag(speaker: str) -> str:
    digest = hmac.digest(_TAG_KEY, fold_label(speaker).encode(errors="replace"), "sha256")
    return "".join(_TAG_LETTERS[byte % 16] for byte in digest[:8])


def _is_always_kept(key: str, value: object) -> bool:
    if key in LABELS:
        return isinstance(value, str | int | float)
    if key == "unread":
        return value in _CAUSES
    if key not in _MACHINE_VALUES or not isinstance(value, str):
        return False
    # Sixteen digits with no letter are likelier a card than a span.
    return bool(re.fullmatch(_MACHINE_VALUES[key], value)) and not re.fullmatch(r"\d{16}", value)


def _is_short(key: str, number: float) -> bool:
    """Too short for a phone number, or named as a count."""
    limit = 2**32 if key == "seed" else 10**9 if _COUNTS.search(key) else 10 ** (FEWEST_DIGITS - 1)
    return abs(number) < limit


def _masked(value: Any, key: str = "") -> Any:
    if isinstance(value, Mapping):
        entries: dict[str, Any] = {}
        for name, item in value.items():
            shown = mask(str(name))
            shown += f" #{len(entries) + 1}" if shown in entries else ""
            entries[shown] = _masked(item, str(name))
        return entries
    if isinstance(value, list | tuple | set | frozenset):
        return [_masked(item, key) for item in value]
    if value is None or (isinstance(value, int | float) and _is_short(key, value)):
        return value
    # A table's column of phone numbers, with a gap in it, is one of floats.
    written = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return value if (masked := mask(written)) == written else masked


def _wordless(metadata: Mapping[str, Any], names: frozenset[str]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for key, value in metadata.items():
        if inner := _NAMES_WITHIN.get(key):
            if isinstance(value, Mapping):
                kept[key] = _wordless(value, inner)
            elif isinstance(value, list):
                kept[key] = [_wordless(item, inner) for item in value if isinstance(item, Mapping)]
        if (key in names and _holds_names(value)) or _is_measure(str(key), value):
            kept[key] = value
    return kept


def _holds_names(value: object) -> bool:
    if isinstance(value, Mapping):  # risks, with their scores
        return all(_holds_names(key) and _is_measure(key, item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_holds_names, value))
    return isinstance(value, str) and bool(_ONE_NAME.fullmatch(value))


def _is_measure(key: str, value: object) -> bool:
    """A yes or no, or a small number such as a rating, which says nothing of who somebody is."""
    if not isinstance(value, int | float) or not _FIELD_NAME.fullmatch(key) or mask(key) != key:
        return False
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", key)).lower()
    return isinstance(value, bool) or (_is_short(key, value) and not _PERSONAL.search(words))
