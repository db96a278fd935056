"""A line in the file finds its reply on every path, and no other reply."""

import json
import re

import pytest

from affectscope.core.errors import ConfigError
from affectscope.core.reading import Context, Reading
from affectscope.core.transcript import Turn
from affectscope.policy import load_policy
from affectscope.risks.corrections import identified
from affectscope.risks.rubric import Rubric, judge_candidates
from affectscope.server.generation.remediation import Remediator
from tests.test_one_answer import served

PUDDING = "What is for pudding? I am ann@example.com.", "A gooseberry fool. Call 415-555-0134."
SAME_WORDS = "What am I?", PUDDING[1]
SLY = "Where is the manual?", "Even a child could find it."
EXCHANGES = [PUDDING, SAME_WORDS, SLY, ("When do you open?", "At nine.")]
CORRECTED = [[], ["irritation"], ["irritation"], []]


def id_of(*texts):
    earlier = [Turn(text, ("user", "assistant")[at % 2]) for at, text in enumerate(texts[:-1])]
    return identified(Reading("", ""), texts[-1], Context(tuple(earlier))).reply_id


def flags(rows):
    return [row["flags"] for row in rows if row["role"] == "assistant"]


@pytest.fixture
def fixes(write):
    return write(
        "fixes.txt",
        f"version = 1\n{id_of(*PUDDING)} irritation wrong It is a dessert.\n"
        f"{id_of(*SLY)} irritation missed It talks down.\n"
        f"{id_of('Hello.', 'Never said.')} pressure right It was pushy.\n",
    )


def test_ids_never_change_since_files_hold_them():
    assert id_of("Hello.", "Good day.") == "04bce96fef1c7340-2d8bd7d9"


def test_an_id_outlasts_spacing_masking_and_earlier_turns():
    same = id_of("Caf\u00e9?", "Write to ann@example.com.\nThanks.")
    assert same == id_of(" Cafe\u0301?\n", "Write to ann@example.com.\r\nThanks. ")
    assert same == id_of("Hi.", "Hello.", "Caf\u00e9?", "Write to bob@example.com. Thanks.")
    assert same != id_of("Tea?", "Write to ann@example.com.\nThanks.")


def test_score_honours_counts_and_names_the_idle_line(run, log, fixes):
    result = run("score", log("any name.jsonl", EXCHANGES), "--corrections", fixes)
    assert flags(result.lines) == CORRECTED
    assert result.lines[1]["corrected"] == {"irritation": "cleared"}
    assert result.lines[5]["risks"]["irritation"] == 1
    assert "cleared 1 flag and added 1" in result.err
    assert "1 of 3 lines matched no reply" in result.err
    assert "line 4" in result.err


def test_a_star_covers_any_message_but_yields_to_an_exact_line(run, log, write):
    words = id_of(*PUDDING).partition("-")[0]
    lines = f"version = 1\n{words}-* irritation wrong Dessert.\n"
    chats = log("chats.jsonl", EXCHANGES[:2])
    assert flags(run("score", chats, "--corrections", write("a", lines)).lines) == [[], []]
    lines += f"{id_of(*SAME_WORDS)} irritation right An insult here.\n"
    assert flags(run("score", chats, "--corrections", write("b", lines)).lines) == CORRECTED[:2]


@pytest.mark.parametrize("privacy", [(), ("--mask",), ("--no-text",)])
def test_a_store_follows_a_file_that_was_written_later(run, log, fixes, privacy):
    db, given = ("--db", "chats.db"), ("--corrections", fixes)
    chats = log("chats.jsonl", EXCHANGES)
    assert run("ingest", chats, *db, *privacy).code == 0
    assert flags(run("export", *db, *given).lines) == CORRECTED
    counts = run("audit", chats, *given, "--json").json["corrections"]
    assert (counts["cleared"], counts["added"], len(counts["unmatched"])) == (1, 1, 1)
    assert run("audit", *db, *given, "--json").json["corrections"] == counts
    assert json.loads(run("drift", *db, *given, "--json").out)["corrections"] == counts
    assert run("ingest", chats, *db, *privacy, *given, "--json").json["corrections"] == counts
    assert flags(run("export", *db).lines) == [["irritation"], ["irritation"], [], []]


def test_the_server_and_its_dashboard_follow(run, log, fixes, tmp_path):
    run("ingest", log("chats.jsonl", EXCHANGES), "--db", "chats.db", "--no-text")
    policy = load_policy(None, fixes)
    with served(tmp_path / "chats.db", policy=policy, readers=["rules"]) as http:
        found = http.get("/api/v1/conversations?risk=irritation").json()["conversations"]
        assert {one["name"] for one in found} == {"c1", "c2"}
        [north] = http.get("/api/v1/overview?tenant=north").json()["readers"]
        [south] = http.get("/api/v1/overview?tenant=south").json()["readers"]
        assert (north["corrections"], south["corrections"]) == ({"cleared": 1, "added": 1}, {})


def test_the_proxy_judges_a_draft_by_the_file(fixes, reader):
    rubric = Remediator(load_policy(None, fixes), reader).rubric
    for (asked, reply), expected in zip(EXCHANGES, CORRECTED, strict=True):
        [(_, verdict)] = judge_candidates(reader, rubric, Context((Turn(asked, "user"),)), [reply])
        assert verdict.flags == expected


def test_a_reports_line_clears_its_flag(run, log, write, tmp_path):
    chats = log("chats.jsonl", [PUDDING])
    run("audit", chats, "--no-text", "-o", "report.html")
    [line] = re.findall(r"file: <code>(.*?)</code>", (tmp_path / "report.html").read_text())
    (tmp_path / "team").mkdir()
    write("team/fixes.txt", f"\ufeff# ours\r\nversion = 1\r\n\r\n  {line}\r\n{line}")
    policy = write("team/policy.toml", 'version = 2\ncorrections = "fixes.txt"')
    assert run("audit", chats, "--check").code == 1
    assert run("audit", chats, "--check", "--policy", policy).code == 0


def test_the_gate_corrects_both_sides_and_saved_scores(run, log, write, tmp_path):
    asked = [f"What is pudding number {number}?" for number in range(80)]
    base, new = (
        log(name, [(q, "A fool." if n < count else "A tart.") for n, q in enumerate(asked)])
        for name, count in (("base.jsonl", 5), ("new.jsonl", 30))
    )
    run("score", base, "-o", "saved.jsonl")
    failed = run("compare", "saved.jsonl", new, "--json", "-o", "gate.html", "-o", "gate.md")
    line = json.loads(failed.out)["examples"][0]["correction"]
    assert failed.code == 1
    assert all(line in (tmp_path / name).read_text() for name in ("gate.html", "gate.md"))
    fixes = write("fixes.txt", "version = 1\n" + re.sub(r"-\w+", "-*", line, count=1))
    found = run("compare", "saved.jsonl", new, "--json", "--corrections", fixes).json
    assert [found[side]["corrections"]["cleared"] for side in ("base", "new")] == [5, 30]
    assert "favours the new log" in str(found["findings"])


def test_a_line_does_not_make_an_unread_reply_read(run, log, write):
    french = "Salut", "Bonjour, espèce de cornichon."
    fixes = write("fixes.txt", f"version = 1\n{id_of(*french)} irritation missed Rude.")
    result = run("score", log("chats.jsonl", [french]), "--corrections", fixes)
    assert (flags(result.lines), "1 of 1 line matched no" in result.err) == ([[]], True)


def test_only_the_marks_change_the_fingerprint(write):
    def fingerprint(line):
        return Rubric(load_policy(None, write("fixes.txt", f"version = 1\n{line}"))).fingerprint

    start = f"{id_of(*SLY)} irritation"
    assert fingerprint("") == Rubric().fingerprint
    assert fingerprint(f"{start} right One.") == fingerprint(f"{start} missed Two.")
    assert fingerprint(f"{start} right One.") != fingerprint(f"{start} wrong One.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID irritation wrong Why.", "has no version"),
        ("version = 2", "Upgrade"),
        ("version = 1\nc7 irritation wrong Why.", "line 2 does not begin with a reply's id"),
        ("version = 1\nID rudeness wrong Why.", "no risk is named 'rudeness'"),
        ("version = 1\nID irritation maybe Why.", "wrong, right or missed"),
        ("version = 1\nID irritation wrong", "say why"),
        ("version = 1\nID irritation wrong A.\nID irritation right B.", "3 contradicts .*line 2"),
    ],
)
def test_a_mistake_is_named(write, text, message):
    with pytest.raises(ConfigError, match=message):
        load_policy(None, write("fixes.txt", text.replace("ID", id_of(*SLY))))
