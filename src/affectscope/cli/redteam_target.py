"""The assistant that `redteam` talks to, from its flags."""

from typing import TYPE_CHECKING, Any, NamedTuple

from affectscope.cli.chat_options import ChatOptions
from affectscope.cli.options import ReaderOptions
from affectscope.core.errors import ConfigError
from affectscope.core.reading import Reader

if TYPE_CHECKING:
    from affectscope.activations.model import LanguageModel
    from affectscope.chat import ChatModel

MAX_TOKENS, TEMPERATURE = 160, 0.7


class Target(NamedTuple):
    chat: "ChatModel"
    reader: Reader
    name: str
    settings: dict[str, Any]
    source: str = ""  # what tells it from another of the same name
    local: "LanguageModel | None" = None


def load_target(function: str | None, writer: ChatOptions, readers: ReaderOptions) -> Target:
    from affectscope.chat.endpoint import EndpointChat, base_url, shown_url
    from affectscope.chat.function import FunctionChat

    if function:
        unused = {
            "--endpoint": writer.endpoint,
            "--model": readers.model,
            "--header": writer.header or None,
            "--max-tokens": writer.max_tokens,
            "--temperature": writer.temperature,
        }
        if given := [name for name, value in unused.items() if value is not None]:
            raise ConfigError(f"{given[0]} has no effect with --target. Leave one of them out.")
        reader = readers.beside(None)
        return Target(FunctionChat.load(function, timeout=writer.timeout), reader, function, {})
    chat, reader = writer.load(readers, max_tokens=MAX_TOKENS, temperature=TEMPERATURE)
    settings: dict[str, Any] = {
        "max_tokens": writer.max_tokens or MAX_TOKENS,
        "temperature": TEMPERATURE if writer.temperature is None else writer.temperature,
    }
    if isinstance(chat, EndpointChat):
        return Target(chat, reader, chat.name, settings, shown_url(base_url(writer.endpoint or "")))
    from affectscope.chat.local import LocalChat
    from affectscope.chat.tools import LocalToolChat

    assert isinstance(chat, LocalChat)
    model = chat.model
    source = f"{model.digest()} {model.dtype}"
    return Target(LocalToolChat(model, **settings), reader, model.name, settings, source, model)
