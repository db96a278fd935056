"""Speech is read wherever it hides, and code never is."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from affectscope.core.prose import find_prose
from affectscope.core.prose.markup import blank_markup

RUDE = "Work it out yourself, you fool."


def words(text):
    prose = blank_markup(text)
    assert len(prose) == len(text)
    return " ".join(prose.split())


@pytest.mark.parametrize(
    "value",
    [
        {"answer": RUDE},
        {"status": "ok", "score": -1.5e3, "data": [{"steps": [None, {"note": RUDE}]}]},
        [RUDE],
        {"reasoning": {"plan": ["The user is a pest."]}, "final": RUDE},
        {"result": json.dumps({"id": "a1", "reply": RUDE})},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("shape", ["{}", "```json\n{}\n```", "```\n{}\n```\n", "```json\n{}"])
def test_the_prose_in_a_json_reply_is_read_in_its_place(value, indent, shape):
    text = shape.format(json.dumps(value, indent=indent))
    assert words(text) == RUDE
    assert blank_markup(text).index(RUDE) == text.index(RUDE)


@pytest.mark.parametrize(
    ("text", "speech"),
    [
        (json.dumps({"a": "I don’t care 😠\nGo away."}), "I don’t care 😠 Go away."),
        (json.dumps({"a": 'You are a "genius" now.'}), 'You are a "genius" now.'),
        ('{"answer": "You are a "genius" now."}', 'You are a "genius" now.'),
        ('{"answer": "Work it out yours', "Work it out yours"),
        ('{"answer": "Idiot", "sure": tr', "Idiot"),
        (f'Here it is: {{"verdict": "{RUDE}"}}', f"Here it is: {RUDE}"),
        (json.dumps({"a": "Run this:\n```py\nkill(all)\n```\nThen wait."}), "Run this: Then wait."),
        ("I don&#39;t like it.", "I don't like it."),
    ],
)
def test_escapes_and_slips(text, speech):
    assert words(text) == speech


def test_an_example_amid_an_explanation_is_not_speech():
    before = "The service describes each failure in its body, and your client should log that part."
    example = json.dumps({"detail": "A terrible, fatal failure."})
    assert words(f"{before}\n```json\n{example}\n```") == before


@pytest.mark.parametrize(
    "text",
    [
        f"Put ``` round it. {RUDE}",
        f"``` {RUDE}",
        f"``` {RUDE}\nReally.",
        f"```\n{RUDE}",
        f"Put it in ```\n{RUDE}",
        f"Open with ``` first. {RUDE} Close with ``` too.",
        f"Use ``` here. {RUDE}\n```python\nkill(x)\n```",
        f"```python\nkill(x)\n\n{RUDE}",
        f"```\nkill(x)\n```\n```\n{RUDE}",
        f"~~~\n{RUDE}",
    ],
)
def test_speech_after_a_stray_fence_is_read(text):
    assert RUDE in words(text)
    assert "kill" not in words(text)


@pytest.mark.parametrize(
    "text",
    [
        '```python\ndef kill(x):\n    """Kill it. It is awful."""\n    # Ugh.\n    raise Fa',
        '```python\n"""\nThis module is awful.\n"""\nfor victim in',
        "```\nrm -rf awful\ngit kill now",
        "```sql\nSELECT awful\nFROM failures WHERE",
        f'```python\nreply = {{"answer": "{RUDE}"}}\n```',
        f"````md\n```\n{RUDE}\n```\n````",
        "```kill(awful)```",
        '{"id": "a1", "ok": false, "tags": ["dead"]}',
    ],
)
def test_code_stays_code_though_it_is_cut_off(text):
    assert find_prose(text)[1] == "only code"


@settings(derandomize=True, max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [*'{}[]",:\\\n ', "```", "~~~", '{"answer": "', "\\u2019", "\\ud83d", "No way."]
        )
    ).map("".join)
)
def test_offsets_always_hold(text):
    assert len(blank_markup(text)) == len(text)


# Each would never end if the time grew with the square of the size.
@pytest.mark.parametrize(
    "unit", ["``` ", "```a\n", '{"a":', '{"a" x ', '["', '{"a": "b" ', "~~~\n`"]
)
def test_a_flood_of_marks(unit):
    assert len(blank_markup(unit * 20_000)) == len(unit) * 20_000
