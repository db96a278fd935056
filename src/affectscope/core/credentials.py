"""Taking credentials out of metadata, which loggers fill with whole requests and their headers."""

import functools
import json
import re
from typing import Any

REMOVED = "[credential]"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These patterns are matched against a name's words, in lower case and joined by spaces.
_SECRET_NAME = re.compile(
    r"""(?:
        (?<!prior\ )authori[sz]ation | authentication | \bo?auth | bearer | \bjwt | cookies?
      | secrets? | pass\ ?(?:words?|wd|phrase|code) | \bpwd | \b(?:db|user|smtp|proxy)\ pass
      | credentials? | \bcreds | connection\ ?string | \bdsn | (?:amz|hub|webhook)\ signature
      | access\ ?key\ ?id
      | (?:\b(?:app|application|account|admin|client|consumer|master|service|session|ssh|virtual)
          |api|access|auth|secret|private|licen[cs]e|subscription|signing|encryption|functions
          |open\ ?ai|anthropic|azure|gemini|google|aws|groq|mistral|cohere|openrouter|litellm|llm
          |stripe)\ ?keys?
      | (?:access|api|auth|bearer|refresh|session)\ ?tokens
    )$""",
    re.VERBOSE,
)
_API_KEY = re.compile(r"api ?key|api ?token|api ?secret")
_ABOUT_A_KEY = re.compile(
    r"\b(?:id|alias|name|label|type|source|owner|email|count|spend|budget|route|metadata|at)$"
)
_MODELS_TOKEN = re.compile(
    r"\b(?:max|min|num|n|per|first|last|top|total|input|output|prompt|completion|eos|bos|pad|unk"
    r"|sep|cls|mask|stop|start|end|special) ?token$"
)
_VARIANT = re.compile(
    r"(?: (?:value|header|string|str|raw|hash|b|base|json|pem|v|old|new|prod|dev|test|live))+$"
)
_NAME_KEYS = ("name", "key", "header")

# A secret within a text. Where a pattern has a group, that part is kept.
_SECRET_TEXT = re.compile(
    r"""
      \b(?:sk|rk)[-_](?=[\w*-]{0,200}[A-Z\d]|[a-z]+[-_]|[a-z]{20})[\w*-]{6,}
    | \b(?:hf|gsk|gh[pousr]|github_pat|lsv2|r8)_\w{16,} | \b(?:xai|pplx|xox[abps]|glpat)-[\w-]{16,}
    | \bAIza[\w-]{20,} | \bA[KS]IA[A-Z\d]{16}\b | \beyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]*
    | -----BEGIN[ A-Z]{1,30}PRIVATE\ KEY-----[^-]*(?:-----END[ A-Z]{1,30}-----)?
    | (\b[Bb]earer\ )(?=[\w.~+/-]{0,200}[\d_-]|\w{20})[\w.~+/=-]{6,}
    | (://)[^\s/@:]{0,200}:[^\s/@]{1,500}(?=@)
    | ([?&](?i:key|sig|signature)=)[^\s&#"']+
    """,
    re.VERBOSE,
)
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{3,60})\\?["']?[ ]?[:=][ ]?\\?["']?"""
    r"(?=(?P<value>(?:(?i:bearer|basic|token)[ ])?[^\s\"'&,;\\]{4,500}))"
)
_SIGNS = re.compile(r"[-_:=]|earer |AIza|A[KS]IA|eyJ")


def without_credentials(value: Any) -> Any:
    """A copy of JSON-like `value` with no credential, at any depth.

    An entry named like one is dropped. One within a text, such as a URL, an error or a system
    prompt, becomes `REMOVED`.
    """
    if isinstance(value, str):
        return _clean_text(value) if len(value) > 8 and _SIGNS.search(value) else value
    if isinstance(value, dict):
        return {
            key: without_credentials(item)
            for key, item in value.items()
            if not _is_credential(key, item)
        }
    if isinstance(value, list | tuple):
        return [without_credentials(item) for item in value if not _is_secret_header(item)]
    return value


def _is_credential(name: object, value: object) -> bool:
    if not isinstance(name, str) or value is None or isinstance(value, bool):
        return False
    return _names_a_secret(name)


@functools.lru_cache(maxsize=4096)
def _names_a_secret(name: str) -> bool:
    words = _VARIANT.sub("", " ".join(_WORD.findall(name[-200:])).lower())
    if words.endswith("token"):
        return not _MODELS_TOKEN.search(words)
    if _SECRET_NAME.search(words) or _SECRET_NAME.fullmatch(words.replace(" ", "")):
        return True
    return bool(_API_KEY.search(words)) and not _ABOUT_A_KEY.search(words)


def _is_secret_header(item: object) -> bool:
    """Headers are also logged as `[name, value]` or as `{"name": …, "value": …}`."""
    if isinstance(item, list | tuple):
        return len(item) == 2 and _is_credential(*item)
    if isinstance(item, dict):
        fields = {str(key).lower(): value for key, value in item.items()}
        return any(_is_credential(fields.get(key), fields.get("value")) for key in _NAME_KEYS)
    return False


def _clean_text(text: str) -> str:
    # A system prompt comes again with every conversation.
    return _remembered(text) if 200 < len(text) < 50_000 else _cleaned(text)


def _cleaned(text: str) -> str:
    if text.startswith(("{", "[")):  # a table's cell may hold JSON
        try:
            inner = json.loads(text)
            clean = without_credentials(inner)
            return text if clean == inner else json.dumps(clean, ensure_ascii=False)
        except (ValueError, RecursionError):
            pass
    text = _SECRET_TEXT.sub(lambda match: "".join(filter(None, match.groups())) + REMOVED, text)
    pieces, done = [], 0
    for match in _NAMED_VALUE.finditer(text):
        # In prose, "password: never ask for it" gives nothing away.
        is_prose = match[0].endswith(": ") and match["value"].rstrip(".!?").isalpha()
        if match.start() >= done and not is_prose and _names_a_secret(match["name"]):
            pieces += [text[done : match.end()], REMOVED]
            done = match.end("value")
    return "".join([*pieces, text[done:]])


_remembered = functools.lru_cache(maxsize=32)(_cleaned)
