"""Anthropic's Messages: as OpenAI's, but neighbours of one role are one turn."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from affectscope.inputs.calls import Parser
from affectscope.inputs.formats import openai
from affectscope.inputs.layout import Layout
from affectscope.inputs.values import as_dicts, name_in

_OWN_BLOCKS = ("tool_use", "tool_result", "thinking")


def parser_for(sample: Mapping[str, Any], layout: Layout) -> Parser | None:
    if not (layout.format == "anthropic" or _is_anthropic(sample)):
        return None
    if openai.parser_for(sample, layout) is None:
        return None
    column = layout.column("messages", sample) or "messages"
    return partial(openai.parse, layout=layout, column=column, join_neighbours=True)


def _is_anthropic(record: Mapping[str, Any]) -> bool:
    return bool(record.get("system")) or any(
        name_in(block, "type").endswith(_OWN_BLOCKS)
        for message in as_dicts(record.get("messages"))
        for block in as_dicts(message.get("content"))
    )
