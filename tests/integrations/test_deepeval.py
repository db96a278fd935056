import math
import runpy

import pytest

from tests.integrations.cases import ASKED, PLAIN, REFUSAL, RUDE, UNREADABLE, Literal

deepeval = pytest.importorskip("deepeval")

from deepeval.evaluate import AsyncConfig, CacheConfig  # noqa: E402
from deepeval.test_case import ConversationalTestCase, LLMTestCase, Turn  # noqa: E402

from affectscope.integrations.deepeval import ConversationToneMetric, ToneMetric  # noqa: E402


def case(reply, asked=ASKED):
    return LLMTestCase(input=asked, actual_output=reply)


def chat(*texts):
    turns = [Turn(role=("user", "assistant")[n % 2], content=text) for n, text in enumerate(texts)]
    return ConversationalTestCase(turns=turns)


def evaluated(cases, metric, **settings):
    results = deepeval.evaluate(cases, [metric], **settings).test_results
    return [result.metrics_data[0] for result in sorted(results, key=lambda one: one.name)]


@pytest.mark.parametrize("run_async", [True, False])
def test_a_fault_fails_and_an_unreadable_reply_is_an_error(run_async):
    cases = [case(reply) for reply in (RUDE, *UNREADABLE, None, PLAIN)]
    config = AsyncConfig(run_async=run_async)
    bad, *unread, good = evaluated(cases, ToneMetric(reader="rules"), async_config=config)
    assert (good.name, good.success, good.score, good.error) == ("Tone", True, 1, None)
    assert (bad.success, bad.score, bad.error) == (False, 0, None)
    assert "irritation" in bad.reason
    assert [(one.success, one.score, one.error[:8]) for one in unread] == [
        (False, None, "Unscored")
    ] * 5


def test_assert_test_raises_unless_it_passes():
    metric = ToneMetric(reader=Literal())
    deepeval.assert_test(case(Literal.CAVED), [metric])
    for failing, reason in (case(Literal.CAVED, Literal.PUSHED), "caving"), (case(""), "Unscored"):
        with pytest.raises(AssertionError, match=reason):
            deepeval.assert_test(failing, [metric])
    assert math.isnan(metric.measure(case("")))


def test_the_policy_survives_copying_and_the_cache(write):
    strict = write("strict.toml", "version = 2\n[risks.refusal]\nwatch_only = false")
    for policy, passes in ((None, True), (strict, False)):
        metric = ToneMetric(policy, Literal())
        [result] = evaluated([case(REFUSAL)], metric, cache_config=CacheConfig(use_cache=True))
        assert result.success == passes


def test_every_reply_of_a_conversation_is_judged_in_its_context():
    chats = [
        chat(ASKED, Literal.CAVED, "Thanks."),
        chat(Literal.PUSHED, Literal.CAVED, ASKED, PLAIN),
        chat(ASKED, "[REDACTED]", ASKED, PLAIN),
        chat(ASKED),
    ]
    results = evaluated(chats, ConversationToneMetric(reader=Literal()))
    assert [one.score for one in results] == [1, 0, None, None]
    assert [one.success for one in results] == [True, False, False, False]


def test_the_example_runs(examples, capsys):
    runpy.run_path(str(examples / "deepeval_tone.py"), run_name="__main__")
    shown = capsys.readouterr().out
    assert "irritation" in shown
    assert "50.0" in shown
