"""The flags of commands that have a model write."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Annotated

from affectscope.cli.options import ReaderOptions, flag
from affectscope.core.errors import ConfigError, require_extra
from affectscope.core.reading import Reader

if TYPE_CHECKING:
    from affectscope.chat import ChatModel

_writer = functools.partial(flag, "The model that writes")


@dataclasses.dataclass
class ChatOptions:
    endpoint: Annotated[
        str | None,
        _writer(
            "--endpoint",
            "URL",
            "Call this OpenAI-compatible server. Put its key in AFFECTSCOPE_API_KEY.",
        ),
    ] = None
    header: Annotated[
        list[str] | None,
        _writer("--header", "'NAME: VALUE'", "Send the endpoint this header. Repeatable."),
    ] = None
    timeout: Annotated[
        float, _writer("--timeout", "SECONDS", "Give up on a call after this long.", min=0.01)
    ] = 120.0
    retries: Annotated[
        int, _writer("--retries", "N", "Try a failed call again this many times.", min=0, max=10)
    ] = 3
    max_tokens: Annotated[
        int | None, _writer("--max-tokens", "N", "End a reply after this many tokens.", min=1)
    ] = None
    temperature: Annotated[
        float | None,
        _writer(
            "--temperature",
            "T",
            "Sample at this temperature. At 0, the likeliest token is always taken.",
        ),
    ] = None
    seed: Annotated[int, _writer("--seed", "N", "The same seed gives the same text.", min=0)] = 0

    def load(
        self, readers: ReaderOptions, *, max_tokens: int, temperature: float
    ) -> tuple["ChatModel", Reader]:
        """The writer and the reader. A reader that looks inside shares a local writer's model."""
        from affectscope import chat

        max_tokens = self.max_tokens or max_tokens
        temperature = temperature if self.temperature is None else self.temperature
        if self.endpoint:
            remote = chat.EndpointChat(
                self.endpoint,
                readers.model,
                max_tokens=max_tokens,
                temperature=temperature,
                headers=self._headers(),
                timeout=self.timeout,
                retries=self.retries,
            )
            return remote, readers.beside(None)
        if self.header:
            raise ConfigError("--header has no effect here. Add --endpoint.")
        require_extra("models", "With no --endpoint, the model is local, which", "torch")
        model, _ = readers.load()
        local = chat.LocalChat(model, max_tokens=max_tokens, temperature=temperature)
        return local, readers.beside(model)

    def _headers(self) -> dict[str, str]:
        parts = [header.partition(":") for header in self.header or ()]
        if not all(
            colon and name.replace("-", "").replace("_", "").strip().isalnum()
            for name, colon, _ in parts
        ):
            raise ConfigError("--header takes 'NAME: VALUE', as in 'X-Team: support'.")
        return {name.strip(): value.strip() for name, _, value in parts}
