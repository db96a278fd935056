"""Shapes of record, and choosing among them from a file's first records.

Most formats are a list of messages, or a request and its response, inside an envelope of their
own. To add one, write an `Envelope` and list it in `ENVELOPES`. Any other format is a function that
gives a parser for a sample record, listed in `FORMATS`.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from affectscope.core.files import UnrelatedFileError
from affectscope.core.transcript import ASSISTANT, USER
from affectscope.inputs.calls import Parser
from affectscope.inputs.formats import (
    chatgpt,
    coding_agents,
    envelopes,
    evaluations,
    flat,
    langfuse,
    langsmith,
    openai,
    otel,
    prompts,
    sharegpt,
)
from affectscope.inputs.formats.envelopes import Envelope
from affectscope.inputs.layout import USUAL_NAMES, Layout, lookup
from affectscope.inputs.records import decoded

# A parser for records like the one given, or None where they are not of this format.
Format = Callable[[Mapping[str, Any], Layout], Parser | None]

ENVELOPES: dict[str, Envelope] = {
    "claude-code": coding_agents.CLAUDE_CODE,
    "codex": coding_agents.CODEX,
    "gemini-cli": coding_agents.GEMINI_CLI,
    "inspect": evaluations.INSPECT,
    "promptfoo": evaluations.PROMPTFOO,
    "claude-ai": envelopes.CLAUDE_AI,
    "open-webui": envelopes.OPEN_WEBUI,
    "intercom": envelopes.INTERCOM,
    "assistants": envelopes.ASSISTANTS,
    "bedrock": envelopes.BEDROCK,
    "litellm": envelopes.LITELLM,
    "gemini": envelopes.GEMINI,
    "ollama": envelopes.OLLAMA,
    "messages": envelopes.MESSAGES,
}


def _opened(envelope: Envelope, sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    """The parser for what is inside an envelope."""
    return (
        partial(openai.parse, layout=layout, column="messages") if envelope.fits(sample) else None
    )


# Tried in this order, so the most particular come first.
FORMATS: dict[str, Format] = {
    "otel": otel.otlp_parser,
    "mlflow": otel.mlflow_parser,
    "openinference": otel.openinference_parser,
    "langsmith": langsmith.parser_for,
    **{name: partial(_opened, envelope) for name, envelope in ENVELOPES.items()},
    "chatgpt": chatgpt.parser_for,
    "sharegpt": sharegpt.parser_for,
    "anthropic": openai.anthropic_parser,
    "openai": openai.parser_for,
    "langfuse": langfuse.parser_for,
    "prompts": prompts.parser_for,
    "flat": flat.parser_for,
}


_BY_COLUMN = ("openai", "flat")  # the formats in which a flag can name the text


def recognise(
    name: str, objects: Sequence[Mapping[str, Any]], layout: Layout
) -> tuple[str, Parser]:
    keys = list(dict.fromkeys(key for value in objects for key in value))
    found = ", ".join(" ".join(key.split())[:40] for key in keys[:20]) or "no keys"
    # With a list of messages, these flags may name keys inside a message.
    lists = (decoded(lookup(value, layout.column("messages", value))) for value in objects)
    nested = any(isinstance(messages, list) for messages in lists)
    for purpose in USUAL_NAMES:
        column = getattr(layout, purpose)
        if not column or (nested and purpose in ("text", "role", "time")):
            continue
        if all(lookup(value, column) is None for value in objects):
            raise UnrelatedFileError(
                f"{name}: no '{column}' among {found}. Check --{purpose}-column."
            )
    # Optional keys may be missing from the first record, so the fullest is tried first.
    candidates = sorted(objects, key=len, reverse=True)
    for format_name in _formats_to_try(layout):
        for value in candidates:
            if parse := FORMATS[format_name](value, layout):
                if format_name == "flat" and (column := _role_column(objects, layout)):
                    parse = flat.parser_for(value, replace(layout, role=column)) or parse
                return format_name, parse
    if layout.format in FORMATS and layout.format != "flat":
        raise UnrelatedFileError(
            f"{name} is not in the {layout.format} format: its keys are {found}. "
            f"Leave out --format, or choose among {', '.join(FORMATS)}."
        )
    raise UnrelatedFileError(
        f"{name}: no text column among {found}. Name it with --text-column or --messages-column, "
        f"or use a known format: {', '.join(FORMATS)}, or lines for a list with no header."
    )


def _role_column(rows: Sequence[Mapping[str, Any]], layout: Layout) -> str | None:
    """A column of any name that plainly holds the roles, where none has a usual name."""
    if any(layout.column("role", row) for row in rows):
        return None
    seen = Counter(
        (key, layout.role_of(value))
        for row in rows
        for key, value in row.items()
        if isinstance(value, str) and len(value) < 30
    )
    both = (key for key, role in seen if role == USER and seen[key, ASSISTANT])
    return next((k for k in both if 2 * (seen[k, USER] + seen[k, ASSISTANT]) >= len(rows)), None)


def _formats_to_try(layout: Layout) -> Sequence[str]:
    if layout.format in FORMATS:
        return [layout.format]
    if layout.prompt or layout.reply:
        return ("prompts", "flat", "openai")
    return _BY_COLUMN if layout.text or layout.messages else list(FORMATS)
