"""A model that writes replies."""

from affectscope.errors import require_extra

require_extra("models", "A local chat model", "torch", "transformers")

from affectscope.chat.local import LocalChat, Reply  # noqa: E402

__all__ = ["LocalChat", "Reply"]
