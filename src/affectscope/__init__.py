"""Measure emotion in what people say to a language model and in what it says back."""

from affectscope.core.errors import AffectscopeError
from affectscope.core.reading import Context, Evidence, Pattern, Reader, Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.readers.registry import load_reader, read

__all__ = [
    "AffectscopeError",
    "Context",
    "Conversation",
    "Evidence",
    "Pattern",
    "Reader",
    "Reading",
    "Turn",
    "load_reader",
    "read",
]
