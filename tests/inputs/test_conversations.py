"""A conversation's key and labels are the same however it arrives."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from affectscope import Conversation, Turn
from affectscope.core.labels import fold_label
from affectscope.inputs import Log
from affectscope.inputs.conversations import prepared, restored, saved_identity
from tests.inputs.samples import bot, request, response, user

DAY = 86_400


def messages(texts):
    """Lower case is the user's."""
    return [bot(text) if text.isupper() else user(text) for text in texts]


def listed(texts, **keys):
    return {"messages": messages(texts), **keys}


def called(texts, n=1, **keys):
    *asked, reply = messages(texts)
    reply = response(n, reply) | {"model": keys.pop("model", "m")}
    return {"request": request(asked), "response": reply, **keys}


def by_key(pieces):
    found = {}
    for piece in pieces:
        assert piece.first_turn == len(found.get(piece.key, ""))
        found[piece.key] = found.get(piece.key, "") + "".join(turn.text for turn in piece.turns)
    return found


def labelled(pieces, name):
    return {t.text: p.labels(at)[name] for p in pieces for at, t in enumerate(p.turns)}


def test_spellings_of_a_label_fold():
    assert {fold_label(name) for name in ("Süd", " SÜD\t", "su\u0308d\xa0", "ｓüd")} == {"süd"}
    assert [fold_label(value) for value in (7, 7.0, None, "a  b")] == ["7", "7", "", "a  b"]


TWO_TENANTS = [("aA", "North"), ("xX", "south"), ("aAbB", " north ")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", [listed(texts, id=1, tenant=tenant) for texts, tenant in TWO_TENANTS]),
        ("a.jsonl", [listed(texts, id=1, metadata={"Tenant": t}) for texts, t in TWO_TENANTS]),
        (
            "a.jsonl",
            [called(s, n, session_id=1, tenant=t) for n, (s, t) in enumerate(TWO_TENANTS)],
        ),
        (
            "a.csv",
            "session,tenant,role,text\n1,North,user,a\n1,south,user,x\n1,north,bot,A\n"
            "1,south,bot,X\n1,NORTH,user,b\n1,,bot,B\n",
        ),
        (
            "a.csv",
            "session,tenant,role,text\n1,,user,a\n1,north,bot,A\n1,,user,x\n1,south,bot,X\n"
            "1,,user,b\n1,north,bot,B\n",
        ),
    ],
)
def test_tenants_with_one_id_stay_apart(write, name, content):
    found = by_key(Log([write(name, content)]))
    assert {key[1:]: texts for key, texts in found.items()} == {
        ("north", "1"): "aAbB",
        ("south", "1"): "xX",
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", [listed("aA", id=1, model="Old"), listed("aAbB", id=1, model="new")]),
        ("a.jsonl", [listed("aA", model="old"), listed("aAbB", model="new")]),
        ("a.jsonl", [called("aA", 1, model="old"), called("aAbB", 2, model="new")]),
        (
            "a.jsonl",
            [{"model": "old", "messages": [*messages("aAb"), bot("B") | {"model": "new"}]}],
        ),
        (
            "a.csv",
            "session,model,role,text\n1,,user,a\n2,,user,z\n1,old,bot,A\n1,,user,b\n2,x,bot,Z\n"
            "1,new,bot,B\n",
        ),
    ],
)
def test_a_reply_and_its_question_belong_to_the_model_that_wrote_it(write, name, content):
    models = labelled(Log([write(name, content)]), "model")
    assert [models[text] for text in "aAbB"] == ["old", "old", "new", "new"]


def test_labels_and_the_system_prompt_reach_interleaved_rows(write):
    rows = "1,eu,system,Be kind.\n2,us,system,Be brief.\n1,eu,user,a\n2,us,user,b\n1,,bot,A\n"
    pieces = list(Log([write("a.csv", "session,Region,role,text\n" + rows)]))
    assert labelled(pieces, "region") == {"a": "eu", "b": "us", "A": "eu"}
    assert pieces[-1].turns[0].metadata["system"] == "Be kind."


@pytest.mark.parametrize(
    ("records", "whole"),
    [
        ("aA aAbB aAbBcC", ["aAbBcC"]),
        ("aAbBcC aAbB aA", ["aAbBcC"]),
        ("a aAb aAbBc", ["aAbBc"]),
        ("aA aAbB aAbB", ["aAbB"]),
        ("aA aAbB aAbC aAbCdD", ["aAbBCdD"]),
        ("aA aA aAbB aAcC", ["aAbB", "aAcC"]),
        ("aA aA aA", ["aA"] * 3),
        ("aAbB aAbB aAcC", ["aAbB", "aAbB", "aAcC"]),
    ],
)
def test_lists_that_grow_with_no_id_count_once(write, records, whole):
    path = write("a.jsonl", list(map(listed, records.split())))
    assert sorted(by_key(Log([path])).values()) == whole


@pytest.mark.parametrize("key", ["tenant", "user_id"])
def test_nobody_carries_on_another_persons_list(write, key):
    path = write("a.jsonl", [listed("aA", **{key: "1"}), listed("aAbB", **{key: "2"})])
    assert list(by_key(Log([path])).values()) == ["aA", "aAbB"]


@settings(derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.sampled_from(["aA", "aB", "bA"]), min_size=1, max_size=4), min_size=1),
    st.randoms(use_true_random=False),
)
def test_any_chats_come_back_from_their_interleaved_lists(write, exchanges, random):
    speakers = [who for who, chat in enumerate(exchanges) for _ in chat]
    random.shuffle(speakers)
    records = [
        listed("".join(exchanges[who][: speakers[: n + 1].count(who)]))
        for n, who in enumerate(speakers)
    ]
    found = by_key(Log([write("a.jsonl", records)]))
    assert sorted(found.values()) == sorted(map("".join, exchanges))


@pytest.mark.parametrize(("later", "whole"), [(60, "aAbB"), (DAY, "aAbBaAbB")])
def test_the_same_words_on_another_day_are_said_again(write, later, whole):
    lists = [listed("aAbB", id=1, time=1_774_000_000 + gap) for gap in (0, later)]
    steps = [("aA", 1), ("aAbB", 2), ("aA", later + 1), ("aAbB", later + 2)]
    calls = [called(texts, n, session_id=1) for texts, n in steps]
    for records in (lists, calls):
        assert list(by_key(Log([write("a.jsonl", records)])).values()) == [whole]


def test_conversations_built_by_hand_are_prepared_like_a_log():
    reply = Turn("A", "assistant", {"Model": " M1 ", "api_key": "k"})
    given = [Conversation([Turn("a", "user"), reply]), Conversation([Turn("b\0", "user")])]
    first, second = prepared(given)
    assert first.key != second.key != next(prepared(given[::-1])).key
    assert not first.named
    assert [turn.metadata for turn in first.turns] == [{"model": "M1"}] * 2
    assert second.turns[0].text == "b\ufffd"
    assert (given[0].id, reply.metadata["api_key"]) == ("", "k")
    assert next(prepared([first])) is first


def test_saved_turns_find_their_conversations_again(write):
    records = [listed("aA", id=1, tenant="n"), listed("bB", id=1, tenant="s"), listed("cC")]
    pieces = list(Log([write("a.jsonl", records), write("b.jsonl", records)]))
    again = [
        restored(saved_identity(p), Turn(t.text, t.role, p.metadata | t.metadata), at, "saved")
        for p in pieces
        for at, t in enumerate(p.turns)
    ]
    assert list(by_key(again).values()) == ["aA", "bB", "cC"] * 2
    assert [piece.named for piece in again[::2]] == [piece.named for piece in pieces]
