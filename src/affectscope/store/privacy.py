"""What is kept out of the store. Each setting is off until it is asked for."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from affectscope.core.errors import ConfigError
from affectscope.core.fingerprint import fingerprint
from affectscope.core.masking import mask, mask_values
from affectscope.store.schema import LABELS

MOST_DAYS = 36_500
_HASHED = "hash:"
# The keys whose values are names, and not anybody's words.
_WORDLESS = frozenset({*LABELS, "time", "trace_id", "span_id", "response_id", "finish_reason"})
_WORDLESS_WITHIN = {
    "settings": frozenset({"reasoning_effort"}),
    "tool_calls": frozenset({"name"}),
    "remediation": frozenset({"action", "risks", "outcome", "remaining"}),
}


@dataclass(frozen=True)
class Privacy:
    sample: float = 1.0  # the share of conversations that is kept
    mask: bool = False
    no_text: bool = False
    keep_days: int | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.sample <= 1:
            raise ConfigError(f"--sample takes a share from 0 to 1, not {self.sample}.")
        if self.keep_days is not None:
            days_ago(self.keep_days)

    @property
    def cutoff(self) -> datetime | None:
        return days_ago(self.keep_days) if self.keep_days else None

    def turn(self, said: dict[str, Any]) -> dict[str, Any]:
        """A turn's stored body. Its role may be a speaker's own name, or address."""
        kept = said | {key: self.metadata(said[key]) for key in ("own", "shared") if said.get(key)}
        if self.mask:
            kept |= {key: mask(said[key]) for key in ("role", "text") if said[key]}
        return kept | {"text": ""} if self.no_text else kept

    def metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        kept = _without_words(metadata, _WORDLESS) if self.no_text else metadata
        if self.mask:
            # Conversations are filed and deleted under these, so two must not become one.
            kept = mask_values(kept) | {name: kept[name] for name in LABELS if name in kept}
        if self.no_text and metadata.get("system"):
            kept["system"] = _HASHED + prompt_hash(metadata["system"])
        if self.no_text and metadata.get("error"):
            kept["error"] = True
        return kept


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


def _without_words(metadata: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    kept = {}
    for key, value in metadata.items():
        if key in names or isinstance(value, int | float):
            kept[key] = value
        elif (inner := _WORDLESS_WITHIN.get(key)) and isinstance(value, dict):
            kept[key] = _without_words(value, inner)
        elif inner and isinstance(value, list):
            kept[key] = [_without_words(item, inner) for item in value if isinstance(item, dict)]
    return kept
