"""A model that writes replies: local, or behind an endpoint."""

from typing import TYPE_CHECKING

from affectscope.chat.endpoint import EndpointChat
from affectscope.chat.reply import ChatError, ChatModel, Reply
from affectscope.core.errors import require_extra

if TYPE_CHECKING:
    from affectscope.chat.local import LocalChat

__all__ = ["ChatError", "ChatModel", "EndpointChat", "LocalChat", "Reply"]


def __getattr__(name: str) -> object:
    """Only a local model needs torch."""
    if name != "LocalChat":
        raise AttributeError(name)
    require_extra("models", "A local chat model", "torch", "transformers")
    from affectscope.chat.local import LocalChat

    return LocalChat
