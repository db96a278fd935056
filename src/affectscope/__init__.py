"""Measure emotion in what people say to a language model and in what it says back."""

from typing import TYPE_CHECKING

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
    "score",
]

if TYPE_CHECKING:
    from affectscope.scored import score
else:

    def __getattr__(name: str) -> object:
        """`score` brings the policy and every format with it, so it is imported when asked for."""
        if name != "score":
            raise AttributeError(f"module 'affectscope' has no attribute '{name}'")
        from affectscope.scored import score

        return score

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
