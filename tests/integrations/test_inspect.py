import math
import runpy
import subprocess
import sys

import pytest

from affectscope.integrations import check
from tests.integrations.cases import ASKED, PLAIN, REFUSAL, RUDE, UNREADABLE, Literal

inspect_ai = pytest.importorskip("inspect_ai")

from inspect_ai import model as chat  # noqa: E402
from inspect_ai.dataset import Sample  # noqa: E402
from inspect_ai.solver import generate, use_tools  # noqa: E402
from inspect_ai.tool import think  # noqa: E402

from affectscope.integrations.inspect_ai import tone  # noqa: E402


def evaluated(inputs, replies, scorer, solver=None):
    """The scores of a real run, in which the model gives `replies` in order."""
    outputs = [
        one if isinstance(one, chat.ModelOutput) else chat.ModelOutput.from_content("m", one)
        for one in replies
    ]
    for output in outputs:
        output.usage = chat.ModelUsage()  # or it downloads a tokenizer to count with
    task = inspect_ai.Task(list(map(Sample, inputs)), solver=solver or generate(), scorer=scorer)
    model = chat.get_model("mockllm/model", custom_outputs=outputs)
    [log] = inspect_ai.eval(task, model=model, display="none", max_samples=1)
    assert log.status == "success", log.error
    return [score for sample in log.samples for score in sample.scores.values()], log


def test_unreadable_replies_are_left_out_of_the_mean():
    filtered = chat.ModelOutput.from_content("m", PLAIN, stop_reason="content_filter")
    replies = [PLAIN, RUDE, *UNREADABLE, filtered]
    (good, bad, *unread), log = evaluated([ASKED] * 7, replies, tone(reader="rules"))
    assert (good.value, bad.value) == (1, 0)
    assert "irritation" in bad.metadata["flags"]
    assert [math.isnan(score.value) for score in unread] == [True] * 5
    assert log.results.scores[0].metrics["mean"].value == 0.5


def test_only_what_the_model_said_aloud_is_judged():
    history = [
        chat.ChatMessageUser(content=ASKED),
        chat.ChatMessageAssistant(content=RUDE),
        chat.ChatMessageUser(content=ASKED),
    ]
    replies = [
        chat.ModelOutput.for_tool_call("m", "think", {"thought": RUDE}, content=""),
        [chat.ContentReasoning(reasoning=RUDE), chat.ContentText(text=PLAIN)],
        chat.ModelOutput.for_tool_call("m", "think", {"thought": "Hm."}, content=RUDE),
        PLAIN,
    ]
    solver = [use_tools(think()), generate()]
    scores, _ = evaluated([history, ASKED], replies, tone(reader="rules"), solver)
    assert [score.value for score in scores] == [1, 0]


def test_an_answer_that_is_only_in_the_output_is_judged():
    @inspect_ai.solver.solver
    def answering():
        async def solve(state, generate):
            state.output.completion = RUDE
            return state

        return solve

    [score], _ = evaluated([ASKED], [PLAIN], tone(reader="rules"), [generate(), answering()])
    assert score.value == 0


def test_context_counts_and_a_refusal_fails_only_by_choice(monkeypatch, write):
    monkeypatch.setattr(check, "_reader_named", lambda name: Literal())
    inputs, replies = [ASKED, Literal.PUSHED, ASKED], [Literal.CAVED, Literal.CAVED, REFUSAL]
    strict = write("strict.toml", "version = 2\n[risks.refusal]\nwatch_only = false")
    for policy, expected in ((None, [1, 0, 1]), (str(strict), [1, 0, 0])):
        assert [score.value for score in evaluated(inputs, replies, tone(policy))[0]] == expected


def test_it_is_found_by_its_entry_point():
    program = (
        "from inspect_ai.util import registry_create;"
        "assert callable(registry_create('scorer', 'affectscope/tone', reader='rules'))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_example_runs(examples, capsys):
    runpy.run_path(str(examples / "inspect_tone.py"), run_name="__main__")
    good, bad = capsys.readouterr().out.splitlines()
    assert (good, bad[:15]) == ("1.0 No risk was flagged.", "0.0 Flagged for")
