import csv
import gzip
import json
import signal
import subprocess
import sys
import time

import pytest

import affectscope

COMMAND = [sys.executable, "-m", "affectscope"]
ESCAPES = "\x1b]0;owned\x07\x9b2J [bold red]I hate this[/] \u202e"


def test_read_shows_bars_patterns_and_evidence(run):
    out = run("read", "Great, it crashed again.").out
    assert all(word in out for word in ("valence", "self_worth", "irritation", "█", "SARCASM"))


def test_read_json_is_the_reading_from_any_source(run, write):
    text = "I’m so glad it worked."
    expected = affectscope.read(text).to_dict()
    assert run("read", text, "--json").json == expected
    assert run("read", "-f", write("a.txt", text), "--json").json == expected
    piped = subprocess.run([*COMMAND, "read", "--json"], input=text.encode(), capture_output=True)
    assert json.loads(piped.stdout) == expected


def test_read_gives_a_line_a_sentence(run):
    lines = run("read", "I love it. Dr. Ray hates it.", "--sentences").out.splitlines()
    signs = [line[0] for line in lines if line.endswith(("I love it.", "Dr. Ray hates it."))]
    assert signs == ["+", "-"]


def test_read_says_when_it_cannot(run):
    assert run("read", " ").out == "Unscored: empty.\n"


def test_escape_codes_do_not_reach_the_terminal(run, write):
    path = write("a.jsonl", [{"text": ESCAPES, "role": ESCAPES, "model": ESCAPES}])
    bad = write("b.jsonl", [{ESCAPES: 1}])
    for arguments in (["read", ESCAPES], ["score", path], ["audit", path], ["audit", bad]):
        _, out, err = run(*arguments)
        assert "bold red" in out + err
        assert not set("\x1b\x07\x9b\u202e") & set(out + err)


def test_score_writes_a_record_a_turn_in_order(run, examples, tmp_path):
    log = examples / "support-chats.jsonl"
    assert run("score", log, "-o", "out.jsonl.gz").code == 0
    with gzip.open(tmp_path / "out.jsonl.gz") as file:
        records = [json.loads(line) for line in file]
    chats = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
    spoken = [m["content"] for chat in chats for m in chat["messages"] if m["role"] != "system"]
    assert [record["text"] for record in records] == spoken
    assert set(records[1]) > {"conversation", "turn", "role", "text", "metadata", "reading"}
    assert (records[1]["turn"], records[1]["metadata"]["model"]) == (1, chats[0]["model"])
    assert records[1]["reading"].pop("reply_id")
    assert records[1]["reading"] == affectscope.read(spoken[1], role="assistant").to_dict()


def test_a_table_keeps_formulas_as_text_and_numbers_as_numbers(run, write, tmp_path):
    rows = [{"text": "", "stars": 3}, {"text": "=1+1 is awful", "stars": "@cmd"}]
    assert run("score", write("a.jsonl", rows), "-o", "out.csv").code == 0
    with (tmp_path / "out.csv").open(newline="") as file:
        empty, formula = csv.DictReader(file)
    assert (empty["unscored"], empty["valence"], empty["stars"]) == ("empty", "", "3")
    assert (formula["text"], formula["stars"]) == ("'=1+1 is awful", "'@cmd")
    assert float(formula["valence"]) < 0


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_an_interrupted_run_leaves_the_old_output(write, tmp_path, number, code):
    output = write("out.jsonl", "before")
    with subprocess.Popen(
        [*COMMAND, "score", "-", "-o", output, "--reader", "rules"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write((b"I love it. " * 100 + b"\n") * 1000)  # more than is read ahead
        process.stdin.flush()
        while process.poll() is None and not any(p.stat().st_size for p in tmp_path.glob(".*")):
            time.sleep(0.02)
        process.send_signal(number)
        assert (process.wait(60), process.stderr.read()) == (code, b"")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["before"]


@pytest.mark.parametrize("name", ["score", "track"])
def test_a_closed_pipe_ends_the_work_quietly(write, name):
    said = {"messages": [{"role": "user", "content": "I love it"}]}
    lines = "".join(json.dumps({"id": number, **said}) + "\n" for number in range(5000))
    # Whatever reads on to the broken last line warns of it.
    command = [*COMMAND, name, write("a.jsonl", lines + "{broken\n"), "--reader", "rules"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
