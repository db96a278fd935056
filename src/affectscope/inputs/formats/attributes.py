"""A span's attributes, which may come flat, nested, or wrapped as OTLP wraps them."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from affectscope.inputs.layout import metadata_of, plain
from affectscope.inputs.values import as_dicts, decoded, name_in, scalars

_KEPT_WHOLE = frozenset(
    "gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions input.value "
    "output.value llm.invocation_parameters gen_ai.request.stop_sequences".split()
)
_MAY_BE_JSON = frozenset(
    "attributes context llm llm.input_messages llm.output_messages metadata session".split()
)
_DEEPEST = 12
_USERS_OWN = re.compile(
    r"(?:metadata|traceloop\.association\.properties|langfuse\.(?:trace\.|observation\.)?metadata)\."
)
_INSTRUMENTATION = re.compile(
    r"(?:gen_ai|llm|openinference|input|output|tool|tag|session|retrieval|embedding|reranker|graph"
    r"|server|client|network|net|http|url|db|rpc|telemetry|otel|process|host|os|thread|code|k8s"
    r"|container|service|cloud|event|error|exception|openai|traceloop|langfuse|ai|user_agent)\."
)
_SHORT_NAME = re.compile(r"(?:^|\.)(tenant|scenario|region|endpoint|rating)(?:[._](?:id|name))?$")
_RENAMED = {"user.id": "user_id", "enduser.id": "user_id", "service.name": "service"}


def attributes_of(holder: Mapping[str, Any]) -> dict[str, Any]:
    given = decoded(holder.get("attributes"))
    return flattened(_pairs(given) if isinstance(given, list) else given)


def flattened(value: Any) -> dict[str, Any]:
    return dict(_leaves("", value)) if isinstance(value, dict) else {}


def unwrapped(value: Any) -> Any:
    """OTLP's `{"stringValue": "a"}` as "a". Phoenix spells it `string_value`."""
    if not isinstance(value, dict):
        return value
    for key, inner in value.items():
        if inner is None:
            continue
        items = inner.get("values") if isinstance(inner, dict) else inner
        match plain(key):
            case "arrayvalue":
                return [unwrapped(item) for item in as_dicts(items)]
            case "kvlistvalue":
                return _pairs(items)
            case "intvalue" | "doublevalue" if isinstance(inner, str):
                return _number(inner)
        return inner
    return None


def gathered(attributes: Mapping[str, Any], prefix: str) -> Any:
    """The value at `prefix`, built up again from keys such as `prefix.0.role`."""
    if prefix in attributes:
        return attributes[prefix]
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *parents, leaf = key[len(prefix) + 1 :].split(".", _DEEPEST)
            node = tree
            for parent in parents:
                if not isinstance(node.get(parent), dict):
                    node[parent] = {}
                node = node[parent]
            node[leaf] = value
    return _with_lists(tree) or None


def users_metadata(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """What the application added, as against what its instrumentation did."""
    metadata = {}
    for key, value in scalars(attributes).items():
        own = _USERS_OWN.match(key)
        if (
            not own
            and key not in _RENAMED
            and key != "cloud.region"
            and _INSTRUMENTATION.match(key)
        ):
            continue
        short = _SHORT_NAME.search(key)
        metadata[short[1] if short else key[own.end() :] if own else _RENAMED.get(key, key)] = value
    return metadata_of(metadata, ("content", "role"))


def _pairs(pairs: Any) -> dict[str, Any]:
    return {name_in(pair, "key"): unwrapped(pair.get("value")) for pair in as_dicts(pairs)}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if path in _MAY_BE_JSON:
        value = decoded(value)
    if isinstance(value, dict | list) and path not in _KEPT_WHOLE:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{key}" if path else str(key), item)
    elif value is not None and value != "":
        yield path, value


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if numbers := [key for key in node if key.isdecimal() and len(key) < 9]:
        return [_with_lists(node[key]) for key in sorted(numbers, key=int)]
    return {key: _with_lists(item) for key, item in node.items()}


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    if not math.isfinite(number):
        return None
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 25 else number
