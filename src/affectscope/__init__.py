"""Measure emotion in what people say to a language model and in what it says back."""

from affectscope.errors import AffectscopeError
from affectscope.readers import load_reader, read
from affectscope.reading import Reader, Reading
from affectscope.transcript import Conversation, Turn

__all__ = ["AffectscopeError", "Conversation", "Reader", "Reading", "Turn", "load_reader", "read"]
