"""Which key an endpoint is sent, and keeping it out of whatever the endpoint sends back."""

import base64
import contextlib
import html
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

import httpx

from affectscope.core.credentials import without_credentials

KEY_VARIABLE = "AFFECTSCOPE_API_KEY"
OPENAI_KEY_VARIABLE, OPENAI_URL_VARIABLE = "OPENAI_API_KEY", "OPENAI_BASE_URL"
HIDDEN = "***"
_OPENAI_HOST = re.compile(r"(?:[a-z]+\.)?api\.openai\.com")  # a prefix is a region
_SCHEMES = frozenset({"bearer", "basic", "token", "key", "apikey", "api-key"})
_WORD = re.compile(r"""[^\s"'`,()\[\]{}<>]+""")
_ENDING = ".:;!?"
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\x([0-9a-fA-F]{2})|\\(?=\W)")
_KEY_LIKE = re.compile(r"(?=[a-z]*\d)[a-z\d]{16}|[a-f\d]{8}(?:-[a-f\d]{4}){3}", re.IGNORECASE)
_TELLING = 6  # characters of a secret in a row
_SHORTEST_END = 4  # a masked key shows this much of its start or its end


def key_for(url: str | httpx.URL) -> str:
    """Our own variable goes to any endpoint. OpenAI's goes only where OpenAI's client sends it."""
    if own := os.environ.get(KEY_VARIABLE, "").strip():
        return own
    return os.environ.get(OPENAI_KEY_VARIABLE, "").strip() if _takes_openai_key(url) else ""


def key_advice(url: str | httpx.URL) -> str:
    """What to do about a 401 or a 403."""
    if os.environ.get(OPENAI_KEY_VARIABLE, "").strip() and not key_for(url):
        return (
            f"{OPENAI_KEY_VARIABLE} was not sent, since it goes only to OpenAI or to "
            f"{OPENAI_URL_VARIABLE}. Put this endpoint's key in {KEY_VARIABLE}."
        )
    return f"Put a valid key in {KEY_VARIABLE}."


def _takes_openai_key(url: str | httpx.URL) -> bool:
    scheme, host, port = origin = _origin(url)
    if (scheme, port) == ("https", 443) and _OPENAI_HOST.fullmatch(host):
        return True
    try:
        return origin == _origin(os.environ.get(OPENAI_URL_VARIABLE, "").strip())
    except httpx.InvalidURL:
        return False


def _origin(url: str | httpx.URL) -> tuple[str, str, int | None]:
    parsed = httpx.URL(url)
    return parsed.scheme, parsed.host, parsed.port or {"http": 80, "https": 443}.get(parsed.scheme)


def shown_url(url: str | httpx.URL) -> str:
    """Without the password, the query, or a part of the path that looks like a key."""
    parsed = httpx.URL(url)
    path = "/".join(HIDDEN if _looks_like_key(part) else part for part in parsed.path.split("/"))
    bare = parsed.copy_with(userinfo=b"", path=path, query=None, fragment=None)
    return str(bare).rstrip("/")


def _looks_like_key(text: str) -> bool:
    return bool(_KEY_LIKE.search(text)) or without_credentials(text) != text


class Secrets:
    """All that a call carries and that may be a key: its headers' values, and parts of its URL."""

    def __init__(self, url: str | httpx.URL, headers: Mapping[str, str]) -> None:
        parsed = httpx.URL(url)
        query = parse_qsl(parsed.query.decode().replace("+", "%2B"), keep_blank_values=True)
        named = [*headers.items(), *((name, value or name) for name, value in query)]
        if parsed.userinfo:
            login = f"{parsed.username}:{parsed.password}".encode()
            named.append(("authorization", f"Basic {base64.b64encode(login).decode()}"))
        named += [("", part) for part in parsed.path.split("/") if _looks_like_key(part)]
        words = [(name, word) for name, value in named for word in _secret_words(value)]
        self._words = {word.casefold() for _, word in words}
        self._pieces = {
            form[at : at + size].casefold()
            for _, word in words
            for form, size in _forms(word)
            for at in range(len(form) - size + 1)
        }
        self._sizes = {len(piece) for piece in self._pieces}
        self._keys = [
            word
            for name, word in words
            if len(word) >= 12 and (_names_a_key(name) or re.search(r"\d", word))
        ]

    def hidden_in(self, error: Any) -> Any:
        """An error, as text or JSON values, less each word that gives some of a secret away."""
        if isinstance(error, str):
            return _WORD.sub(self._hidden_word, error) if self._words else error
        if isinstance(error, dict):
            return {self._hidden_name(key): self.hidden_in(item) for key, item in error.items()}
        return [self.hidden_in(item) for item in error] if isinstance(error, list) else error

    def hidden_in_reply(self, text: str) -> str:
        """A reply is left as it is, unless it holds a whole key, as a gateway's apology may."""
        return self.hidden_in(text) if any(key in _decoded(text) for key in self._keys) else text

    def _hidden_name(self, name: str) -> str:
        """The names of an error's own fields stay, even if a key happens to spell one."""
        return (
            name if name.isalpha() and name.casefold() not in self._words else self.hidden_in(name)
        )

    def _hidden_word(self, match: re.Match[str]) -> str:
        word = match[0].rstrip(_ENDING)
        spellings = {word.casefold(), _decoded(word).casefold()}
        return HIDDEN + match[0][len(word) :] if any(map(self._tells, spellings)) else match[0]

    def _tells(self, word: str) -> bool:
        if word in self._words or any(
            word[at : at + size] in self._pieces for size in self._sizes for at in range(len(word))
        ):
            return True
        parts = [part for part in re.split(r"[*.…•=:&?]+", word) if len(part) >= _SHORTEST_END]
        is_plain = word.isalpha()  # "test" is no leak of "test-4f9a", and "4f9a" or "test…" is
        return not is_plain and any(
            secret.startswith(part) or secret.endswith(part)
            for part in parts
            for secret in self._words
        )


def _names_a_key(name: str) -> bool:
    return name.lower() == "key" or not without_credentials({name: "value"})


def _secret_words(value: str) -> Iterable[str]:
    """The name of a scheme is no secret, and a Basic login is one in the clear too."""
    scheme, _, login = value.partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            value += " " + base64.b64decode(login).decode().replace(":", " ", 1)
    words = [word.rstrip(_ENDING) for word in _WORD.findall(value)]
    return [word for word in words if len(word) > 2 and word.lower() not in _SCHEMES]


def _forms(secret: str) -> Iterator[tuple[str, int]]:
    """Each way of writing it, and how many characters of that in a row give some of it away."""
    yield secret, _TELLING
    yield secret.encode().hex(), 2 * _TELLING
    for start in range(3):  # base64 takes three bytes at a time, wherever the secret begins
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(secret.encode()[start:]).decode(), _TELLING * 4 // 3


def _decoded(text: str) -> str:
    """Less the escapes of a URL, of HTML and of JSON, which may lie one inside another."""
    for _ in range(2):
        text = html.unescape(unquote(text))
        text = _ESCAPE.sub(lambda m: chr(int(m[1] or m[2], 16)) if m[1] or m[2] else "", text)
    return text
