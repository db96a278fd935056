import json

import pytest

from affectscope.core.credentials import without_credentials
from affectscope.inputs import Log
from tests.inputs.samples import about, bot, in_parts, request, response, span, spans, user

SECRET = "planted0secret"
NAMES = (
    "api_key apiKey APIKEY x-api-key OPENAI_API_KEY api_key_2 Authorization proxy-authorization "
    "Set-Cookie password db_passwd client_secret aws_secret_access_key accessToken token HF_TOKEN "
    "private_key Ocp-Apim-Subscription-Key http.request.header.authorization credentials auth"
).split()
HARMLESS = (
    "max_tokens prompt_tokens token_count time_to_first_token eos_token tokenizer author key "
    "cache_key idempotency_key keywords session_id secretary api_key_alias passed monkey"
).split()


@pytest.mark.parametrize("name", NAMES)
def test_a_credential_goes_from_any_depth(name):
    places = {
        "deep": [{"a": {name: SECRET}}],
        "pairs": [[name, SECRET], ["accept", "*"]],
        "named": [{"name": name, "value": SECRET}],
        "cell": json.dumps({"headers": {name: SECRET}}),
        "printed": str({name: SECRET}),
        "url": f"https://example.com/v1?{name}={SECRET}&a=1",
    }
    clean = without_credentials({name: SECRET, **places})
    assert clean.keys() == places.keys()
    assert SECRET not in str(clean)
    assert without_credentials(clean) == clean


def test_harmless_metadata_is_untouched():
    metadata = dict.fromkeys(HARMLESS, "value-1") | {
        "tenant": "sk-telecom",
        "system": "Password: never ask for it. Be the bearer of good news.",
        "has_password": True,
    }
    assert without_credentials(metadata) == metadata


@pytest.mark.parametrize(
    "text", ["Bad key sk-proj-{} given", "sent Bearer {}", "postgres://me:{}@db/x", "/m?key={}"]
)
def test_a_key_within_a_text_is_replaced(text):
    clean = without_credentials(text.format(SECRET))
    assert SECRET not in clean
    assert "[credential]" in clean


KEY = {"api_key": SECRET, "note": "kept"}


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [{"role": "system", "content": f"Use sk-{SECRET}"}, user("a") | KEY], **KEY},
        {"request": request([user("a")]), "response": response(1, bot("A")), "metadata": KEY},
        {"request": request([user("a")]), "error": f"Wrong key: sk-{SECRET}", **KEY},
        {"text": "a", **KEY},
        spans(span(1, about("k") | in_parts([user("a")], bot("A")) | KEY)),
    ],
)
def test_no_format_lets_one_through(write, record):
    read = repr(list(Log([write("a.jsonl", [record])])))
    assert SECRET not in read
    assert "kept" in read
