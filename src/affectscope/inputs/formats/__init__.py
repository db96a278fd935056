"""Shapes of record. To add one, write a module with a `parser_for`, and list it here."""

from collections.abc import Callable, Mapping
from typing import Any

from affectscope.inputs.formats import flat, openai
from affectscope.inputs.layout import Layout
from affectscope.transcript import Conversation

# A record to the turns that it holds. An id of "" asks for a number.
Parser = Callable[[Mapping[str, Any]], Conversation]
# A parser for records like the one given, or None where they are not of this format.
Format = Callable[[Mapping[str, Any], Layout], Parser | None]

FORMATS: dict[str, Format] = {"openai": openai.parser_for, "flat": flat.parser_for}
