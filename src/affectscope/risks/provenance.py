"""What a report was made from, so that it can be made again."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from affectscope.core.privacy import Privacy
from affectscope.policy import Policy

_SETTINGS = ("temperature", "top_p", "top_k", "max_tokens", "frequency_penalty", "presence_penalty")
_MOST_KEPT = 20  # distinct values of each kind


@dataclass
class Provenance:
    """The models, system prompts and decoding settings of a log, by how often each was used."""

    inputs: list[dict[str, str | None]] = field(default_factory=list)
    models: Counter[str] = field(default_factory=Counter)
    system_prompts: Counter[str] = field(default_factory=Counter)
    settings: Counter[str] = field(default_factory=Counter)

    def add(self, metadata: Mapping[str, Any]) -> None:
        nested = metadata.get("settings")
        settings = {key: metadata[key] for key in _SETTINGS if key in metadata}
        settings |= nested if isinstance(nested, dict) else {}
        settings.pop("seed", None)  # differs from call to call
        for counts, value in (
            (self.models, metadata.get("model")),
            (self.system_prompts, metadata.get("system")),
            (self.settings, settings and json.dumps(settings, sort_keys=True, default=str)),
        ):
            if value and (str(value) in counts or len(counts) < _MOST_KEPT):
                counts[str(value)] += 1

    def to_dict(self, privacy: Privacy) -> dict[str, Any]:
        return {
            "inputs": self.inputs,
            "models": [privacy.label(name) for name, _ in self.models.most_common()],
            "system_prompts": [
                {
                    "sha256": hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest(),
                    "text": privacy.text(text),
                    "conversations": count,
                }
                for text, count in self.system_prompts.most_common()
            ],
            "settings": [
                privacy.settings(json.loads(text)) for text, _ in self.settings.most_common()
            ],
        }


def hashed(paths: Iterable[Path]) -> list[dict[str, str | None]]:
    """A pipe cannot be read twice, so it has no hash."""

    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return [
        {"file": str(path), "sha256": digest(path) if path.is_file() else None} for path in paths
    ]


def policy_record(policy: Policy, privacy: Privacy) -> dict[str, Any]:
    whole = policy.model_dump(mode="json", include={"version", "risks", "gate"})
    if corrected := policy.corrected.values():
        marks = sorted((one.reply_id, one.risk, one.is_fault) for one in corrected)
        whole["corrections_sha256"] = hashlib.sha256(json.dumps(marks).encode()).hexdigest()
    digest = hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()
    for risk in whole["risks"].values():
        for key in ("tenant", "scenario"):
            risk[key] = {privacy.label(name): allowed for name, allowed in risk[key].items()}
    return {"source": policy.source, "sha256": digest, **whole}


def provenance_facts(record: dict[str, list]) -> list[tuple[str, str]]:  # type: ignore[type-arg]
    def prompt(one: dict[str, str]) -> str:
        return f"SHA-256 {one['sha256'][:12]}" + f": {one['text']}" * bool(one["text"])

    return [
        *(
            ("input", f"{one['file']}, SHA-256 {one['sha256'] or 'unknown'}")
            for one in record["inputs"][:20]
        ),
        *[("model", ", ".join(record["models"]))] * bool(record["models"]),
        *(("system prompt", prompt(one)) for one in record["system_prompts"][:5]),
        *(
            ("settings", ", ".join(f"{k} {v}" for k, v in one.items()))
            for one in record["settings"][:5]
        ),
    ]
