"""A Python assertion for promptfoo."""

from typing import Any

from affectscope.core.errors import ConfigError
from affectscope.integrations.check import ToneCheck

_SETTINGS = ("policy", "reader")


def get_assert(output: Any, context: dict[str, Any]) -> dict[str, Any]:
    """Judges the output as the reply to the prompt. `config` may name a policy and a reader."""
    config = context.get("config") or {}
    if unknown := [key for key in config if key not in _SETTINGS]:
        raise ConfigError(f"Unknown setting '{unknown[0]}' in config. Use policy or reader.")
    response = (context.get("providerResponse") or {}) | {"output": output}
    # A row of promptfoo's own results, so that this agrees with an audit of them.
    row = {"prompt": {"raw": context.get("prompt")}, "response": response}
    # Replies inside the prompt were written for the test. Those of a simulated chat were not.
    is_chat = bool((response.get("metadata") or {}).get("messages"))
    outcome = ToneCheck(**config).of(row, "promptfoo", last_only=not is_chat)
    return {
        "pass": outcome.score == 1,
        "score": outcome.score or 0.0,  # promptfoo has no result between a pass and a failure
        "reason": outcome.reason,
        "namedScores": {"tone_unscored": float(outcome.score is None)}
        | {f"risk_{name}": score for name, score in outcome.risks.items()},
    }
