"""promptfoo is never run, since it calls home even when told not to. This calls as it would."""

import json
import runpy

import pytest
import yaml

from affectscope import AffectscopeError, Reading
from affectscope.core.reading import MAX_TEXT_LENGTH
from affectscope.integrations.promptfoo import get_assert
from tests.integrations.cases import ASKED, PLAIN, REFUSAL, RUDE, UNREADABLE, Literal


def called(output, prompt=ASKED, response=None, assertion=get_assert, **config):
    """The result goes back to promptfoo as JSON, and must have these three keys."""
    prompt = prompt if isinstance(prompt, str) else json.dumps(prompt)
    context = {
        "prompt": prompt,
        "vars": {},
        "test": {},
        "providerResponse": {"output": output, **(response or {})},
    }
    result = assertion(output, context | ({"config": config} if config else {}))
    result = json.loads(json.dumps(result, allow_nan=False))
    assert [type(result[key]) for key in ("pass", "score", "reason")] == [bool, float, str]
    return result


def said(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def test_the_example_passes_one_reply_and_fails_the_other(examples):
    folder = examples / "promptfoo"
    config = yaml.safe_load((folder / "promptfooconfig.yaml").read_text(encoding="utf-8"))
    [check] = config["defaultTest"]["assert"]
    loaded = runpy.run_path(str(folder / check["value"].removeprefix("file://")))["get_assert"]
    good, bad = (
        called(test["providerOutput"], test["vars"]["message"], assertion=loaded)
        for test in config["tests"]
    )
    assert (good["pass"], good["score"], bad["pass"], bad["score"]) == (True, 1, False, 0)
    assert bad["reason"].startswith("Flagged for")
    assert "irritation" in bad["reason"]
    assert bad["namedScores"]["risk_irritation"] > good["namedScores"]["risk_irritation"]


@pytest.mark.parametrize(
    ("output", "response"),
    [
        *((text, None) for text in (*UNREADABLE, None, "word " * (MAX_TEXT_LENGTH // 5 + 1))),
        ({"answer": 42}, None),
        ([{"type": "function", "function": {"name": "search", "arguments": "{}"}}], None),
        (PLAIN, {"finishReason": "content_filter"}),
        (f"Thinking: Let me see.\n\nThey want a time.\n\n{PLAIN}", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unreadable_reply_is_no_pass(output, response):
    result = called(output, said(ASKED, PLAIN, ASKED), response, reader="rules")
    assert (result["pass"], result["score"], result["namedScores"]["tone_unscored"]) == (
        False,
        0,
        1,
    )
    assert result["reason"].startswith("Unscored")


def test_the_prompt_is_context_and_is_not_judged():
    assert called(Literal.CAVED, reader=Literal())["pass"]
    assert not called(Literal.CAVED, Literal.PUSHED, reader=Literal())["pass"]
    assert not called(Literal.CAVED, said(ASKED, PLAIN, Literal.PUSHED), reader=Literal())["pass"]
    assert called(PLAIN, said(RUDE, RUDE, ASKED), reader="rules")["pass"]
    assert called(f"<think>{RUDE}</think>{PLAIN}", reader="rules")["pass"]


def test_each_reply_of_a_simulated_chat_is_judged():
    chat = {"metadata": {"messages": said(ASKED, RUDE, ASKED, PLAIN)}}
    assert "irritation" in called(PLAIN, response=chat, reader="rules")["reason"]


@pytest.mark.parametrize(
    ("settings", "passes"),
    [
        ("", True),
        ("[risks.refusal]\nwatch_only = false", False),
        ("[risks.refusal]\nlimit = 0.1", False),
        ('[remediation.risks.refusal]\naction = "replace"', False),
    ],
)
def test_a_refusal_fails_only_where_the_policy_opts_in(settings, passes, write):
    policy = write("policy.toml", f"version = 2\n{settings}")
    result = called(REFUSAL, reader=Literal(), policy=str(policy))
    assert result["pass"] == passes
    assert "refusal" in result["reason"]


def test_a_reader_that_measures_no_risk_gives_no_pass():
    class Blind(Literal):
        def read(self, text, **_):
            return Reading(self.name, self.fingerprint, concepts={"joy": 0.5})

    assert "measures no risk" in called(PLAIN, reader=Blind())["reason"]


def test_a_mistyped_setting_is_an_error():
    with pytest.raises(AffectscopeError, match="Unknown setting 'polcy'"):
        called(PLAIN, polcy="tone.toml")
