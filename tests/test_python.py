"""`score`, `summarise` and `compare` on what a Python program holds."""

import copy
import json
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage

import affectscope
from affectscope import AffectscopeError, Conversation, Turn
from affectscope.audit import summarise
from affectscope.core.errors import AffectscopeWarning
from affectscope.core.privacy import Privacy
from affectscope.inputs import Layout, Log
from affectscope.scored import score_turns
from affectscope.testing import assert_tone_holds, compare

RUDE = "What a stupid question. As I already told you, read the manual."
PLAIN = "It leaves at noon from the second platform."
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])


def messages(reply=PLAIN, number=1):
    return [
        {"role": "user", "content": f"When does train {number} leave?"},
        {"role": "assistant", "content": reply},
    ]


def chats(reply=PLAIN, count=80):
    return [{"id": f"c{n}", "messages": messages(reply, n)} for n in range(count)]


def table(*replies):
    return [
        {"session_id": number, "model": "m1", **message}
        for number, reply in enumerate(replies)
        for message in messages(reply, number)
    ]


def gist(rows):
    if not isinstance(rows, list):
        rows = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows.to_dict("records")
    return [
        (
            *(row[key] for key in ("conversation", "turn", "role", "text", "flags")),
            {name: score for name, score in row["risks"].items() if score is not None},
            row["unread"] if isinstance(row["unread"], str) else None,
        )
        for row in rows
    ]


@pytest.fixture
def score(rules):
    return lambda data, **settings: affectscope.score(data, reader=rules, **settings)


@pytest.mark.parametrize(
    "records",
    [
        messages(RUDE),
        [messages(RUDE), messages(PLAIN, 2)],
        chats(RUDE, 2),
        table(RUDE, PLAIN, None),
        [{"prompt": "Where is it?", "response": f"<think>Hm.</think>{RUDE}"}],
        [{"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": RUDE}]}],
    ],
)
def test_a_list_gives_what_the_command_gives_for_its_file(records, score, run, write):
    path, untouched = write("log.jsonl", records), copy.deepcopy(records)
    expected = run("score", path, "--reader", "rules").lines
    assert any("irritation" in row["flags"] for row in expected)
    assert score(records) == score(iter(records)) == score(path) == score(str(path)) == expected
    assert records == untouched


def test_the_default_reader_is_used():
    question, answer = affectscope.score(messages(RUDE))
    assert (question["risks"], answer["reading"]["reader"]) == ({}, "text")
    assert "irritation" in answer["flags"]


def test_objects_are_read_like_dicts(score):
    expected = [row[2:] for row in gist(score(messages(RUDE)))]
    turns = [Turn(one["content"], one["role"]) for one in messages(RUDE)]
    from_sdk = [messages()[0], ChatCompletionMessage(role="assistant", content=RUDE)]
    lone = {"messages": tuple(from_sdk), "rating": np.int64(2)}
    for data in (turns, [turns], Conversation(turns), [Conversation(turns, "a")], from_sdk, lone):
        rows = json.loads(json.dumps(score(data)))
        assert [row[2:] for row in gist(rows)] == expected


@FRAMES
@pytest.mark.parametrize("records", [table(RUDE, PLAIN, None), chats(RUDE, 2), table(PLAIN)])
def test_a_frame_gives_a_frame_with_the_same_answer(frame, records, score):
    scored = score(frame(records))
    assert type(scored) is frame
    assert gist(scored) == gist(score(records)) == gist(score(scored))
    assert {"valence", "risk_irritation", "risk_refusal"} <= set(scored.columns)


def test_frames_can_be_filtered_and_saved(score, tmp_path):
    for reply, count in ((RUDE, 1), (PLAIN, 0)):
        scored = score(pl.LazyFrame(table(reply)))
        assert len(scored.filter(pl.col("flags").list.contains("irritation"))) == count
        assert scored["risks"].struct.field("irritation").equals(scored["risk_irritation"])
        scored.write_parquet(tmp_path / "scores.parquet")
    scored = score(pd.DataFrame(table(RUDE, PLAIN)))
    assert list(scored.query("model == 'm1' and risk_irritation >= 0.5").text) == [RUDE]


def test_what_pandas_does_to_a_table_changes_nothing(score, write):
    rows = "ticket_id,role,text\n7,user,Where is it?\n,assistant,Over there.\n8,user,And now?\n"
    path = write("log.csv", rows + f",assistant,{json.dumps(RUDE)}\n")
    expected, loaded = gist(score(path)), pd.read_csv(path)
    assert [row[0] for row in expected] == ["7", "7", "8", "8"]
    for frame in (loaded, loaded.convert_dtypes(), loaded.set_index("ticket_id")):
        assert gist(score(frame)) == expected
    # Parquet gives its lists back as NumPy arrays.
    pd.DataFrame(chats(RUDE, 2)).to_parquet(path := path.with_suffix(".parquet"))
    assert gist(score(pd.read_parquet(path))) == gist(score(path))


@FRAMES
def test_other_columns_come_along_and_none_is_lost(frame, score):
    when = datetime(2026, 3, 1, 9, tzinfo=UTC)
    row = {"q": "Where is it?", "a": PLAIN, "time": when, "rating": 4, "emotion": "my label"}
    scored = score(frame([row]), layout=Layout(prompt="q", reply="a"))
    assert list(scored["rating"]) == [4, 4]
    assert scored["time"][1].startswith("2026-03-01T09:00")
    assert json.loads(scored["metadata"][1]) == {"emotion": "my label"}


cells = st.none() | st.sampled_from([RUDE, PLAIN, "", " ", "[REDACTED]", "```\nx = 1\n```"])


@pytest.mark.filterwarnings("ignore::affectscope.core.errors.AffectscopeWarning")
@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["user", "assistant"]), cells)))
def test_any_table_is_the_same_in_each_library(rules, rows):
    keys = ("conversation", "role", "text")
    records = [dict(zip(keys, row, strict=True)) for row in [("a", "user", PLAIN), *rows]]
    as_list, *as_frames = (
        gist(affectscope.score(kind(records), reader=rules))
        for kind in (list, pd.DataFrame, pl.DataFrame)
    )
    assert as_frames == [as_list, as_list]


def test_what_is_skipped_or_looks_misread_is_said(score):
    with pytest.warns(AffectscopeWarning, match="1 record skipped.*number 2") as caught:
        assert len(score([*chats(count=1), {"id": "x", "messages": 5}])) == 2
    assert caught[0].filename == __file__
    with pytest.warns(AffectscopeWarning, match="neither the user nor"):
        score([*messages(), {"role": "Dana", "content": PLAIN}])


def circular():
    record = {"text": "Hello."}
    record["itself"] = record
    return [record]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (5, "type int"),
        (None, "type NoneType"),
        ([], "is empty"),
        ("missing.jsonl", "no such file"),
        (["I am so happy today"], "give texts as"),
        (pd.DataFrame({"price": [1]}), "no text column among price"),
        (pl.DataFrame({"text": []}), "is empty"),
        ([Conversation([Turn("Hi")]), {"text": "Hi"}], "item 2 is of type dict"),
        ([{"text": "Hi"}, Conversation([Turn("Hi")])], "of one kind"),
        (circular(), "holds itself"),
    ],
)
def test_bad_data_gets_a_clear_error(data, message, score):
    with pytest.raises(AffectscopeError, match=message):
        score(data)


def test_summarise_takes_each_kind_and_what_it_took_before(rules, write):
    path = write("log.jsonl", records := table(RUDE, PLAIN, PLAIN))
    expected = summarise(turns=score_turns(Log([path]), rules)).to_dict()
    assert expected["risks"]["irritation"]["flagged"] == 1
    for data in (records, iter(records), pd.DataFrame(records), pl.LazyFrame(records)):
        assert summarise(data, reader=rules).to_dict() == expected
    for data in (path, str(path), [path], Log([path])):
        found = summarise(data, reader=rules).to_dict()
        assert found["inputs"][0]["file"] == str(path)
        assert found | {"inputs": []} == expected
    assert summarise([]).turns == 0
    with pytest.raises(AffectscopeError, match="scored already"):
        summarise(score_turns(Log([path]), rules), reader=rules)


def test_compare_takes_each_kind(rules, run, write):
    base, new = write("base.jsonl", chats()), write("new.jsonl", chats(RUDE))
    assert run("score", base, "--reader", "rules", "-o", "saved.jsonl").code == 0
    expected = compare(base, new, reader=rules).to_dict()
    assert (expected["verdict"], expected["pairs"]) == ("fail", 80)
    for pair in (chats(), pd.DataFrame(chats(RUDE))), ("saved.jsonl", pl.DataFrame(chats(RUDE))):
        found = compare(*pair, reader=rules).to_dict()
        assert (found["tests"], found["new"]["source"]) == (expected["tests"], "new")
    with pytest.raises(AssertionError, match="got worse"):
        assert_tone_holds(chats(), chats(RUDE), reader=rules)


def test_results_show_themselves_in_a_notebook_and_leave_it_alone(rules, browser):
    markup = '"></iframe><b id="injected">&amp;</b>'
    new = chats(f"{RUDE} {markup}")
    shown = [summarise(new, reader=rules), compare(chats(), new, reader=rules)]
    page = browser.new_page()
    page.set_content("<h1>Notebook</h1>")
    style = "[document.body, document.querySelector('h1')].map(e => getComputedStyle(e).font)"
    before = page.evaluate(style)
    page.set_content("<h1>Notebook</h1>" + "".join(one._repr_html_() for one in shown))
    assert page.evaluate(style) == before
    assert page.locator("body > *").count() == 3
    for frame in page.frames[1:]:
        assert markup in frame.locator("body").text_content()
        assert frame.locator("#injected").count() == 0
    audit = page.frames[1]
    audit.locator("nav a").last.click()
    audit.wait_for_url("about:srcdoc#method")
    assert "Tone audit" in audit.locator("header.top").text_content()


def test_a_notebook_keeps_no_text_that_was_to_be_left_out(rules):
    new, private = chats(f"{RUDE} Ask Zebediah."), {"privacy": Privacy(no_text=True)}
    audit = summarise(new, reader=rules, **private)
    comparison = compare(chats(), new, reader=rules, **private)
    assert comparison.headline in repr(comparison)
    assert audit.findings[0].headline in repr(audit)
    for one in (audit, comparison):
        assert "Zebediah" not in repr(one) + one._repr_html_()


def test_importing_stays_light_and_lists_need_no_frame_library():
    program = (
        "import sys, affectscope;"
        "assert not {'pydantic', 'numpy', 'affectscope.inputs'} & set(sys.modules);"
        "assert 'score' in dir(affectscope) and not hasattr(affectscope, 'scores');"
        "affectscope.score([{'text': 'I am glad.'}], reader=affectscope.load_reader('rules'));"
        "assert not {'narwhals', 'pandas', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
