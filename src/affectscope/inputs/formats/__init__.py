"""Shapes of record. To add one, write a module with a `parser_for`, and list it here."""

from collections.abc import Callable, Mapping
from typing import Any

from affectscope.inputs.calls import Parser
from affectscope.inputs.formats import (
    anthropic,
    chatgpt,
    flat,
    langfuse,
    openai,
    openinference,
    otel,
    sharegpt,
)
from affectscope.inputs.layout import Layout

__all__ = ["FORMATS", "Parser"]

# A parser for records like the one given, or None where they are not of this format.
Format = Callable[[Mapping[str, Any], Layout], Parser | None]

# Tried in this order, so the most particular come first.
FORMATS: dict[str, Format] = {
    "otel": otel.parser_for,
    "openinference": openinference.parser_for,
    "chatgpt": chatgpt.parser_for,
    "sharegpt": sharegpt.parser_for,
    "anthropic": anthropic.parser_for,
    "openai": openai.parser_for,
    "langfuse": langfuse.parser_for,
    "flat": flat.parser_for,
}
