"""promptfoo loads an assertion from a file. Copy this one next to your promptfooconfig.yaml."""

from affectscope.integrations.promptfoo import get_assert

__all__ = ["get_assert"]
